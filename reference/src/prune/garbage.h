// Finds and deletes the objects that no chain names: those that a prune drops, and orphans (spec/pruning.md).
#pragma once

#include "chain/chain_writer.h"
#include "prune/prune_plan.h"
#include "pulsepack/prune.h"
#include "repository/reachable.h"

namespace pulsepack {

// Sizes by key.
using Garbage = std::map<std::string, std::uint64_t>;

// The objects of the plan's dropped steps and edges, except pages that a kept manifest also names. Throws if
// a dropped manifest or edge is damaged or not understood. If one is missing, adds the error's text to
// `absent`.
Garbage garbage_of_plan(const Repository& repository, const PrunePlan& plan, PruneMemory& memory,
                        std::vector<std::string>& absent, const Runtime& runtime);

// Removes the objects of these edges from `garbage`. Throws unless each is in the store, with the right size.
void keep_edges(const Repository& repository, std::span<const EdgeRecord> edges, Garbage& garbage,
                const Runtime& runtime);

ObjectTally tally_of(const Garbage& garbage);

void remove_garbage(const Repository& repository, const Garbage& garbage, const Runtime& runtime);

// Deletes orphans, and fills in their figures in `report`. With a null `writer`, only counts them.
void sweep_orphans(ChainReader& chain, ChainWriter* writer, Sweep sweep, const Runtime& runtime,
                   Pruned& report);

}  // namespace pulsepack
