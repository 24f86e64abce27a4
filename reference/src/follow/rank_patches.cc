#include "follow/rank_patches.h"

#include <algorithm>

#include "base/fail.h"
#include "format/tensors_named.h"
#include "tensors/names.h"
#include "tensors/tensor_patch.h"

namespace pulsepack {
namespace {

bool has_same_tensor(const StepContents& step, const StepContents& target, std::size_t tensor) {
  const TensorEntry& wanted = target.layout->tensors()[tensor];
  const std::vector<TensorEntry>& tensors = step.layout->tensors();
  for (const TensorEntry& entry : tensors_named(*step.layout, wanted.name)) {
    const auto at = static_cast<std::size_t>(&entry - tensors.data());
    if (memory_name(*step.layout, at) != memory_name(*target.layout, tensor)) continue;
    return entry.dtype == wanted.dtype && entry.shape == wanted.shape &&
           step.items[at] == target.items[tensor];
  }
  return false;
}

// Merges `later` into `earlier`. Where both have an index, the value of `later` wins.
void merge_sparse(TensorPatch& earlier, const TensorPatch& later, std::size_t width) {
  TensorPatch merged;
  const auto take = [&](const TensorPatch& from, std::size_t i) {
    merged.indices.push_back(from.indices[i]);
    append(merged.values, ByteView(from.values).subspan(i * width, width));
  };
  std::size_t i = 0;
  for (std::size_t k = 0; k < later.indices.size(); ++k) {
    for (; i < earlier.indices.size() && earlier.indices[i] <= later.indices[k]; ++i) {
      if (earlier.indices[i] != later.indices[k]) take(earlier, i);
    }
    take(later, k);
  }
  for (; i < earlier.indices.size(); ++i) take(earlier, i);
  earlier.indices = std::move(merged.indices);
  earlier.values = std::move(merged.values);
}

// Merges the tensor's sparse patches along `path`. Returns false if the result has to be dense.
bool join_path(const std::vector<PatchFile>& path, std::size_t tensor, const Item& item, TensorPatch& patch) {
  for (const PatchFile& file : path) {
    TensorPatch hop;
    file.read(tensor, hop);
    if (hop.values.size() != hop.indices.size() * item.format.width) return false;
    if (patch.indices.empty()) {
      patch.indices = std::move(hop.indices);
      patch.values = std::move(hop.values);
    } else {
      merge_sparse(patch, hop, item.format.width);
    }
  }
  return !patch.indices.empty() && may_be_sparse(item, patch.dtype, patch.indices.size(), patch.values);
}

// Reads the whole tensor from the directory, and applies the newest patch. That works before, during and
// after the commit of that patch. False if the result is not the target's.
bool read_whole(const RankPatches& from, std::size_t tensor, Bytes& values) {
  const Layout& layout = *from.target.layout;
  const Item& item = layout.items()[tensor];
  TensorPatch last;
  if (from.latest) from.latest->read(tensor, last);
  if (last.indices.empty() && last.values.size() == item.size) {
    values = std::move(last.values);
  } else {
    values.resize(item.size);
    const std::optional<File> file = File::open_if_exists(from.directory / layout.files()[item.file].path);
    if (!file || file->read_some_at(item.file_offset, values) != item.size) return false;
    const std::size_t width = last.indices.empty() ? 0 : last.values.size() / last.indices.size();
    for (std::size_t i = 0; i < last.indices.size(); ++i) {
      const auto index = static_cast<std::uint64_t>(last.indices[i]);
      if (width == 0 || index >= item.size / width) return false;
      std::memcpy(&values[index * width], &last.values[i * width], width);
    }
  }
  return checksum_of_item(values) == from.target.items[tensor].checksum;
}

}  // namespace

std::optional<TensorPatch> RankPatches::patch(std::size_t tensor) const {
  const Layout& layout = *target.layout;
  const auto has_it = [&](const StepContents& step) { return has_same_tensor(step, target, tensor); };
  if (!current.empty() && std::ranges::all_of(current, has_it)) return std::nullopt;
  TensorPatch patch = empty_patch(layout, tensor);
  if (join_path(path, tensor, layout.items()[tensor], patch)) return patch;
  patch = {};
  return whole(tensor);
}

TensorPatch RankPatches::whole(std::size_t tensor) const {
  const Layout& layout = *target.layout;
  TensorPatch patch = empty_patch(layout, tensor);
  if (!read_whole(*this, tensor, patch.values)) {
    fail(ErrorClass::conflict, "the shared directory no longer has {} as of step {}; prepare again",
         layout.describe(tensor), number_of(target.manifest.step));
  }
  return patch;
}

}  // namespace pulsepack
