#include "follow/rank_patches.h"

#include <algorithm>

#include "base/bytes.h"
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

}  // namespace

void merge_sparse(TensorPatch& earlier, TensorPatch later, std::size_t width) {
  if (earlier.indices.empty()) {
    earlier.indices = std::move(later.indices);
    earlier.values = std::move(later.values);
    return;
  }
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

std::optional<TensorPatch> RankPatches::patch(std::size_t tensor) const {
  const Layout& layout = *target.layout;
  const auto has_it = [&](const StepContents& step) { return has_same_tensor(step, target, tensor); };
  if (!current.empty() && std::ranges::all_of(current, has_it)) return std::nullopt;
  TensorPatch patch = empty_patch(layout, tensor);
  if (read_sparse && read_sparse(tensor, patch) && !patch.indices.empty() &&
      may_be_sparse(layout.items()[tensor], patch.dtype, patch.indices.size(), patch.values)) {
    return patch;
  }
  patch = {};
  return whole(tensor);
}

TensorPatch RankPatches::whole(std::size_t tensor) const {
  TensorPatch patch = empty_patch(*target.layout, tensor);
  read_whole(tensor, patch.values);
  return patch;
}

}  // namespace pulsepack
