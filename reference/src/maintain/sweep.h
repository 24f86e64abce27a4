// Deleting the objects that no chain names or ever will (spec/pruning.md).
#pragma once

#include "chain/chain_writer.h"
#include "pulsepack/prune.h"

namespace pulsepack {

// True for exactly the keys that an Attempt makes, and for what a directory store leaves of one when killed.
bool is_attempt_key(std::string_view key);

// Fills in the orphans of `report`. With a null `writer`, deletes nothing.
void sweep_orphans(const std::function<ChainView()>& load, ChainWriter* writer, Sweep sweep,
                   const Runtime& runtime, Pruned& report);

}  // namespace pulsepack
