// What one rank is handed for a step: sparse patches where they are known and safe, and whole tensors else.
#pragma once

#include "pipeline/step_contents.h"
#include "pulsepack/follower.h"

namespace pulsepack {

struct RankPatches {
  StepContents target;
  // Each of the rank's tensors is at one of these steps. Empty if nothing is known.
  std::vector<StepContents> current;
  // Sets the indices and values that lead from the rank's step to the target. False or unset if unknown.
  std::function<bool(std::size_t tensor, TensorPatch& patch)> read_sparse;
  // Gives bytes that it has checked against the manifest, or throws.
  std::function<void(std::size_t tensor, Bytes& values)> read_whole;
  // What is left to do once the rank has taken the step, if anything.
  std::function<void()> commit;

  std::optional<TensorPatch> patch(std::size_t tensor) const;
  TensorPatch whole(std::size_t tensor) const;
};

// Merges `later` into `earlier`. Where both have an index, the value of `later` wins.
void merge_sparse(TensorPatch& earlier, TensorPatch later, std::size_t width);

}  // namespace pulsepack
