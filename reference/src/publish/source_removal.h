// Deleting a checkpoint from the trainer's disk, once the store is shown to give it back.
#pragma once

#include "chain/chain_reader.h"
#include "pipeline/block_pass.h"
#include "trainers/trainer_save.h"

namespace pulsepack {

// Rebuilds the step from the store alone, and compares every byte with the checkpoint, excluded files too. A
// file that the user's rule has pruned from the step must have the manifest's hash. Returns why the
// checkpoint stays, if it does.
std::optional<std::string> remove_source(const SavePlace& place, const Digest& manifest, ChainReader& chain,
                                         Workers& workers);

// Deletes what a removal in this folder left behind when it was killed.
void finish_removals(const fs::path& folder, const Runtime& runtime);

}  // namespace pulsepack
