// Builds a rank's patches to a step from the patch cache and the files of the shared directory.
#pragma once

#include "follow/patch_cache.h"
#include "pipeline/step_contents.h"

namespace pulsepack {

// Takes no lock, and checks all that it reads from the directory against the manifest.
struct RankPatches {
  fs::path directory;
  StepContents target;
  // Each of the rank's tensors is at one of these steps. Empty if nothing is known.
  std::vector<StepContents> current;
  // From the current step to the target; empty if the cache has no such path.
  std::vector<PatchFile> path;
  std::optional<PatchFile> latest;  // the newest patch, possibly not yet applied to the directory

  std::optional<TensorPatch> patch(std::size_t tensor) const;
  TensorPatch whole(std::size_t tensor) const;
};

}  // namespace pulsepack
