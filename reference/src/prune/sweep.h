// Deleting the objects that no chain names or ever will (spec/pruning.md).
#pragma once

#include "chain/chain_writer.h"
#include "pulsepack/prune.h"

namespace pulsepack {

// Fills in the orphans of `report`. With a null `writer`, deletes nothing.
void sweep_orphans(ChainReader& chain, ChainWriter* writer, Sweep sweep, const Runtime& runtime,
                   Pruned& report);

}  // namespace pulsepack
