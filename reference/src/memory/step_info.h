// What followers tell their callers about a step.
#pragma once

#include "pulsepack/follower.h"
#include "transfer/step_contents.h"

namespace pulsepack {

inline StepInfo info_of(const StepContents& contents) {
  return {contents.manifest.step, contents.ref.sha256, contents.manifest.digests, contents.manifest.metadata};
}

}  // namespace pulsepack
