// Finds the objects that a prune leaves unreferenced.
#pragma once

#include "chain/reachable.h"
#include "prune/prune_plan.h"
#include "pulsepack/prune.h"

namespace pulsepack {

// Sizes by key.
using Garbage = std::map<std::string, std::uint64_t>;

// What the plan's dropped steps and edges name, less the pages that a kept manifest names. Throws if one of
// their roots is damaged or not understood. For one that is absent, adds the error to `absent`.
Garbage garbage_of_plan(const Repository& repository, const PrunePlan& plan, std::vector<std::string>& absent,
                        const Runtime& runtime);

// Removes the objects of these edges from `garbage`. Throws unless each is in the store, with the right size.
void spare_edges(const Repository& repository, std::span<const EdgeRecord> edges, Garbage& garbage,
                 const Runtime& runtime);

ObjectTally tally_of(const Garbage& garbage);

void remove_garbage(const Repository& repository, const Garbage& garbage, const Runtime& runtime);

}  // namespace pulsepack
