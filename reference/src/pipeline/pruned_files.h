// Refusing to hand out a step without the files that were pruned from it.
#pragma once

#include "pipeline/step_contents.h"

namespace pulsepack {

// Throws `pruned` if the step has lost the file of any item that is `wanted`.
void require_kept(const Layout& layout, const StepRecord& record, const ItemSet& wanted,
                  const Hints& hints = {});

}  // namespace pulsepack
