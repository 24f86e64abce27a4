// Whether a directory holds weights that `pull` must not overwrite.
#pragma once

#include "base/file.h"
#include "chain/chain_view.h"
#include "pipeline/block_pass.h"
#include "pull/pull_folder.h"
#include "pulsepack/pull.h"

namespace pulsepack {

// Throws `usage` if the directory holds another checkpoint. That is so if `target` would overwrite weights
// that no kept step has, or if nearly all weights in the directory are of no kept step. Changes nothing.
void refuse_other_checkpoint(const fs::path& directory, const ChainView& view, const StepRecord& target,
                             const PullerOptions& options, Workers& workers);

// The same for a directory that was pulled as the step `current`. It throws only if all the weights have
// been replaced since, because `pull` repairs mere damage.
void refuse_replaced_copy(const PullFolder& folder, const CurrentRecord& current,
                          const StepContents& contents, const ChainView& view, const PullerOptions& options,
                          Workers& workers);

}  // namespace pulsepack
