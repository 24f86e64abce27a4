// The rank that gathers the others' hashes and packs, and commits ("Several machines" in spec/writing.md).
#pragma once

#include "publish/step_publisher.h"

namespace pulsepack {

// Sends the order to the RankShare of each rank, this one included, and returns the replies in rank order.
// The reply of a lost rank is empty.
using AskRanks = std::function<std::vector<std::optional<Bytes>>(const Bytes& order)>;

// Publishes what the ranks have captured. `steps` must not have background anchors.
Published lead_ranks(StepPublisher& steps, const Layout& layout, const StepOptions& options,
                     const AskRanks& ask);

}  // namespace pulsepack
