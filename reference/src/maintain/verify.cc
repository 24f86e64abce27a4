#include "pulsepack/verify.h"

#include <algorithm>

#include "chain/rebuild.h"
#include "checkpoint/local_checkpoint.h"
#include "maintain/audit.h"

namespace pulsepack {
namespace {

// A file's path, and a tensor's name unless it stands for the file's own bytes.
using ItemName = std::pair<std::string, std::optional<std::string>>;

ItemName name_of_item(const Layout& layout, std::size_t item) {
  const std::string& path = layout.files()[layout.items()[item].file].path;
  if (item >= layout.tensors().size()) return {path, std::nullopt};
  return {path, layout.tensors()[item].name};
}

std::vector<std::string> list_differences(const StepContents& contents, const ItemSet& kept,
                                          const Layout& local, std::span<const ItemDigest> local_items) {
  const Layout& layout = *contents.layout;
  std::map<ItemName, std::size_t> unmatched;
  for (std::size_t i = 0; i < local_items.size(); ++i) unmatched[name_of_item(local, i)] = i;
  std::vector<std::string> lines;
  for (std::size_t i = 0; i < contents.items.size(); ++i) {
    const auto match = unmatched.extract(name_of_item(layout, i));
    if (!match) {
      if (kept[i]) lines.push_back(layout.describe(i) + " is only in the store");
    } else if (local_items[match.mapped()] != contents.items[i] ||
               local.files()[local.items()[match.mapped()].file].kind !=
                   layout.files()[layout.items()[i].file].kind) {
      lines.push_back(layout.describe(i) + " differs");
    }
  }
  for (const auto& [name, item] : unmatched)
    lines.push_back(local.describe(item) + " is only in the checkpoint");
  return lines;
}

}  // namespace

ErrorClass Damage::error_class() const {
  return std::ranges::min(faults, {}, &Fault::error_class).error_class;
}

Verified verify(Store& store, const VerifyOptions& options, const Runtime& runtime) {
  Audit audit(store, options, runtime);
  audit.run();
  return audit.report();
}

VerifiedStep verify_step(Store& store, const VerifyStepOptions& options, const Runtime& runtime) {
  std::optional<LocalCheckpoint> local;
  if (options.against) local.emplace(*options.against, options.input);
  Workers workers(runtime);
  VerifiedStep verified;
  StepContents contents;
  ItemSet kept;
  read_chain(store, options.trust, [&](const ChainView& view) {
    const StepRecord record = view.select(options.step);
    contents = fetch_contents(store, view.identity().run, record);
    kept = kept_items(*contents.layout, record);
    const Path path = rebuild_step(view, {record.serial, &contents, kept, {"verifying"}}, workers);
    verified = {record.step, record.manifest.sha256, contents.manifest.digests, path.hops.size() - 1};
  });
  if (!local) return verified;
  const Layout& layout = local->layout();
  const std::vector<ItemDigest> items = visit_blocks(layout, all_items(layout), *local, workers, {"hashing"});
  local->check_unchanged();
  verified.local_digests = digests_of(layout, items);
  verified.differences = list_differences(contents, kept, layout, items);
  return verified;
}

}  // namespace pulsepack
