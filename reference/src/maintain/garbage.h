// The objects that a commit leaves unnamed.
#pragma once

#include "maintain/prune_plan.h"
#include "maintain/reachable.h"
#include "pulsepack/prune.h"

namespace pulsepack {

// Sizes by key.
using Garbage = std::map<std::string, std::uint64_t>;

// What the plan's dropped steps and edges name, less the pages that a kept manifest names. Throws if one of
// their roots is damaged or not understood. One that is absent is only a notice.
Garbage garbage_of_plan(Store& store, const PrunePlan& plan, const Runtime& runtime);

// Takes what the edges name out of `garbage`. Throws unless all of that is in the store, at its size.
void spare_edges(Store& store, std::span<const EdgeRecord> edges, Garbage& garbage, const Runtime& runtime);

ObjectTally tally_of(const Garbage& garbage);

void remove_garbage(Store& store, const Garbage& garbage, const Runtime& runtime);

}  // namespace pulsepack
