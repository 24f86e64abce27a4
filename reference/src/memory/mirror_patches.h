// A rank's patches towards one step, out of the shelf's files and the mirror's own.
#pragma once

#include "memory/patch_shelf.h"
#include "transfer/step_contents.h"

namespace pulsepack {

// Takes no lock. What it reads from the directory it checks against the manifest.
struct MirrorPatches {
  fs::path directory;
  StepContents target;
  // Any element of the rank's tensors is as one of these steps has it. Empty if nothing is known.
  std::vector<StepContents> held;
  std::vector<PatchFile> path;      // from the one held step to the target, if there is such a path
  std::optional<PatchFile> latest;  // the last way into the target, which the directory may yet have to go

  std::optional<TensorPatch> patch(std::size_t tensor) const;
};

}  // namespace pulsepack
