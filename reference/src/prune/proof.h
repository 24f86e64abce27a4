// Shows that what stays is good, before a prune deletes what it takes the place of.
#pragma once

#include "chain/reachable.h"
#include "pipeline/block_pass.h"
#include "prune/prune_plan.h"

namespace pulsepack {

// Throws at the first damage. A step that was restorable then still is once the plan is carried out, given
// that its new edges read back. So is the newest checkpoint, for whose sake the older ones go. In a pass
// during a run, the cost follows what the pass drops, and not the size of the store.
void prove_plan(const ChainView& view, const PrunePlan& plan, const PruneRules& rules, Workers& workers);

// Fetches each, and checks its hashes.
void check_objects(const Repository& repository, const std::vector<NamedObject>& objects,
                   const Runtime& runtime);

}  // namespace pulsepack
