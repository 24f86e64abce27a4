// Refusing to hand out a step without the files that were pruned from it.
#pragma once

#include "pipeline/step_contents.h"

namespace pulsepack {

// Throws `pruned` if the step has lost the file of any item that is `wanted`. `way_out` ends the message.
void require_kept(const Layout& layout, const StepRecord& record, const ItemSet& wanted,
                  std::string_view way_out = {});

constexpr std::string_view kLeavePrunedOut =
    "; to get the step without, pass --exclude with what is gone, or --skip-pruned";

}  // namespace pulsepack
