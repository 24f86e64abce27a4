// Deleting a checkpoint from the trainer's disk, once the store is shown to give it back.
#pragma once

#include "chain/chain_reader.h"
#include "pipeline/block_pass.h"

namespace pulsepack {

// Rebuilds the step from the store alone, and compares every byte with the checkpoint, excluded files too. If
// they differ, or anything fails, the checkpoint stays. Either way the user gets a notice.
void remove_source(const std::filesystem::path& checkpoint, const Digest& manifest, ChainReader& chain,
                   Workers& workers);

}  // namespace pulsepack
