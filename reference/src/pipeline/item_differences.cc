#include "pipeline/item_differences.h"

#include <map>

namespace pulsepack {
namespace {

// A file's path, and a tensor's name, which is absent for the bytes outside the tensors.
using ItemName = std::pair<std::string, std::optional<std::string>>;

const FileEntry& file_of_item(const Layout& layout, std::size_t item) {
  return layout.files()[layout.items()[item].file];
}

ItemName name_of_item(const Layout& layout, std::size_t item) {
  const std::string& path = file_of_item(layout, item).path;
  if (item >= layout.tensors().size()) return {path, std::nullopt};
  return {path, layout.tensors()[item].name};
}

}  // namespace

std::vector<ItemDifference> item_differences(const StepContents& contents, const StepRecord& record,
                                             const Layout& local, std::span<const ItemDigest> local_items) {
  using Kind = ItemDifference::Kind;
  const Layout& layout = *contents.layout;
  const ItemSet kept = kept_items(layout, record);
  std::map<ItemName, std::size_t> unmatched;
  for (std::size_t i = 0; i < local_items.size(); ++i) unmatched[name_of_item(local, i)] = i;
  std::vector<ItemDifference> differences;
  const auto add = [&](Kind kind, const Layout& side, std::size_t item, const char* remark) {
    differences.push_back({kind, file_of_item(side, item).path, side.describe(item) + remark});
  };
  for (std::size_t i = 0; i < contents.items.size(); ++i) {
    const auto match = unmatched.extract(name_of_item(layout, i));
    if (!match) {
      if (kept[i]) add(Kind::only_in_step, layout, i, " is only in the store");
    } else if (plain_hash_of(local, local_items, match.mapped()) !=
                   plain_hash_of(layout, contents.items, i) ||
               file_of_item(local, match.mapped()).kind != file_of_item(layout, i).kind) {
      add(Kind::differs, layout, i, " differs");
    } else if (!kept[i] && i >= layout.tensors().size()) {
      add(Kind::pruned, layout, i, " was pruned from the store, and is only in the checkpoint");
    }
  }
  for (const auto& [name, item] : unmatched)
    add(Kind::only_in_checkpoint, local, item, " is only in the checkpoint");
  return differences;
}

}  // namespace pulsepack
