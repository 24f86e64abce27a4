#include "restore/selection.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "checkpoint/safetensors.h"
#include "pipeline/pruned_files.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

ItemSet choose_items(const Layout& layout, ItemSet items, std::span<const std::string> globs,
                     std::span<const std::string> exclude) {
  for (std::size_t file = 0; file < layout.files().size(); ++file) {
    if (path_matches(exclude, layout.files()[file].path)) items[layout.item_of_file(file)] = false;
  }
  for (std::size_t i = 0; i < layout.tensors().size(); ++i) {
    const TensorEntry& tensor = layout.tensors()[i];
    items[i] = items[layout.item_of_file(tensor.file)] && (globs.empty() || name_matches(globs, tensor.name));
  }
  for (const std::string& glob : globs) {
    if (std::ranges::none_of(layout.tensors(), [&](const TensorEntry& tensor) {
          return name_matches({&glob, 1}, tensor.name);
        })) {
      fail(ErrorClass::not_found, "no tensor of the step matches {}; a glob must match the whole name",
           quote(glob));
    }
  }
  if (!globs.empty()) std::fill(items.begin() + std::ssize(layout.tensors()), items.end(), false);
  return items;
}

}  // namespace

Selection select_part(const Layout& layout, const StepRecord& record, const RestoreOptions& options) {
  ItemSet offered = options.skip_pruned ? kept_items(layout, record) : all_items(layout);
  Selection selection{choose_items(layout, std::move(offered), options.tensors, options.exclude)};
  require_kept(layout, record, selection.items, {Advice::skip_pruned});
  std::vector<std::vector<TensorEntry>> by_file(layout.files().size());
  for (std::size_t i = 0; i < layout.tensors().size(); ++i) {
    if (selection.items[i]) by_file[layout.tensors()[i].file].push_back(layout.tensors()[i]);
  }
  std::vector<FileEntry> out_files;
  std::vector<TensorEntry> out_tensors;
  std::vector<std::uint32_t> out_file_of(by_file.size());
  for (std::size_t file = 0; file < by_file.size(); ++file) {
    const bool whole = selection.items[layout.item_of_file(file)];
    if (!whole && by_file[file].empty()) continue;
    out_file_of[file] = static_cast<std::uint32_t>(out_files.size());
    out_files.push_back(layout.files()[file]);
    if (!whole) {
      place_tensors(by_file[file]);
      out_files.back().own_size =
          (selection.new_headers[out_file_of[file]] = safetensors_header(by_file[file])).size();
    }
    for (TensorEntry& tensor : by_file[file]) {
      tensor.file = out_file_of[file];
      out_tensors.push_back(std::move(tensor));
    }
  }
  selection.layout = Layout::from_unsorted(std::move(out_files), std::move(out_tensors));

  // Leaving entries out keeps the order of the rest.
  std::size_t next_tensor = 0;
  for (std::size_t i = 0; i < layout.items().size(); ++i) {
    if (!selection.items[i]) continue;
    const Item& item = layout.items()[i];
    const std::size_t out_item =
        i < layout.tensors().size() ? next_tensor++ : selection.layout.item_of_file(out_file_of[item.file]);
    append_span(selection.spans,
                {item.first_block, item.block_count, selection.layout.items()[out_item].first_block});
  }
  return selection;
}

}  // namespace pulsepack
