// Whether a directory that `pull` has no record of may become a local copy.
#pragma once

#include "base/file.h"
#include "chain/chain_view.h"
#include "pipeline/block_pass.h"
#include "pulsepack/pull.h"

namespace pulsepack {

// Throws `usage` if the directory holds another checkpoint: weights that no kept step has, and that `target`
// would overwrite, or that are nearly all the weights beside it. Changes nothing.
void refuse_other_checkpoint(const fs::path& directory, const ChainView& view, const StepRecord& target,
                             const PullerOptions& options, Workers& workers);

}  // namespace pulsepack
