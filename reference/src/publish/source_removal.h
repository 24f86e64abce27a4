// Deleting a checkpoint from the trainer's disk, once it has been read back from the store.
#pragma once

#include "chain/chain_reader.h"
#include "pipeline/block_pass.h"
#include "trainers/trainer_save.h"

namespace pulsepack {

// Rebuilds the step from the store alone, and compares every byte with the checkpoint, excluded files too. A
// file that the user's rule has pruned from the step must have the manifest's hash. Reading back takes long,
// so `needed_because` is asked after it. Throws if the checkpoint has to stay.
void remove_source(const SavePlace& place, const Digest& manifest, ChainReader& chain, Workers& workers,
                   const std::function<std::optional<std::string>()>& needed_because);

// Deletes what a removal in this folder left behind when it was killed.
void finish_removals(const fs::path& folder, const Runtime& runtime);

}  // namespace pulsepack
