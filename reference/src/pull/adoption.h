// Whether a directory holds weights that `pull` must not overwrite.
#pragma once

#include "base/file.h"
#include "chain/chain_view.h"
#include "pipeline/block_pass.h"
#include "pull/pull_folder.h"
#include "pulsepack/pull.h"

namespace pulsepack {

// Throws `usage` if the directory holds another checkpoint: weights that no kept step has, and that `target`
// would overwrite, or that are nearly all the weights beside it. Changes nothing.
void refuse_other_checkpoint(const fs::path& directory, const ChainView& view, const StepRecord& target,
                             const PullerOptions& options, Workers& workers);

// The same for a directory that was pulled as the step `held`. It throws only if all the weights have plainly
// been replaced since, because `pull` mends what is merely damaged.
void refuse_replaced_copy(const PullFolder& folder, const CurrentRecord& held, const StepContents& contents,
                          const ChainView& view, const PullerOptions& options, Workers& workers);

}  // namespace pulsepack
