// Verifies the data that a prune keeps, before the prune deletes anything.
#pragma once

#include "pipeline/block_pass.h"
#include "prune/prune_plan.h"
#include "repository/reachable.h"

namespace pulsepack {

// Throws at the first damage. If it returns, each kept step that is restorable now stays so after the plan,
// provided that its new edges read back, and the newest checkpoint is intact. In a pass during a run, the
// cost depends on what the pass drops, and not on the size of the store.
void prove_plan(const ChainView& view, const PrunePlan& plan, const PruneRules& rules, Workers& workers);

// Fetches each object, and checks its hashes.
void check_objects(const Repository& repository, const std::vector<NamedObject>& objects,
                   const Runtime& runtime);

}  // namespace pulsepack
