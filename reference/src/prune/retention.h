// Applies a retention policy: build what the kept steps will need, commit once, and then delete.
#pragma once

#include "chain/chain_writer.h"
#include "pipeline/block_pass.h"
#include "prune/prune_plan.h"
#include "pulsepack/prune.h"

namespace pulsepack {

// Gives a notice for each rule whose glob matches no file of any kept step.
void report_idle_file_rules(const ChainView& view, const Retention& retention, const Runtime& runtime);

// With a null `writer`, changes nothing and reports what would happen. Throws `conflict` if another writer
// changed a record of `view`, or built on one that is dropped.
Pruned apply_retention(const ChainView& chain, ChainWriter* writer, const PruneRules& rules,
                       const EncodingOptions& encoding, Workers& workers);

}  // namespace pulsepack
