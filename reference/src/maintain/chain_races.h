// Doing long work on a chain that other writers may change meanwhile.
#pragma once

#include "chain/chain_view.h"

namespace pulsepack {

// Runs `work`, which reads `view`. If it meets a conflict or an absent object, and `load` then gives another
// chain, puts that in `view` and runs it again.
void retry_on_newer_chain(ChainView& view, const std::function<ChainView()>& load,
                          const std::function<void()>& work);

}  // namespace pulsepack
