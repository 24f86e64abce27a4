// What followers tell their callers about a step.
#pragma once

#include "pipeline/step_contents.h"
#include "pulsepack/follower.h"

namespace pulsepack {

inline StepInfo info_of(const StepContents& contents) {
  return {contents.manifest.step, contents.ref.sha256, contents.manifest.digests, contents.manifest.metadata};
}

}  // namespace pulsepack
