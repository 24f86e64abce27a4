// Local bytes of unknown age that may save a download: a hub snapshot, a damaged copy, a restore cut short.
#pragma once

#include "transfer/block_pass.h"

namespace pulsepack {

// A replay starts a block from here if its checksum is one that an edge on the path names. Only the final
// digest makes that safe.
struct LocalBlocks {
  BlockSource* source = nullptr;                        // by the numbers of the target's blocks
  std::vector<std::optional<std::uint64_t>> checksums;  // one for each block of the target
};

// Checksums the target's blocks that `spans` covers. One that cannot be read is left out.
LocalBlocks survey_blocks(const Layout& target, const Spans& spans, BlockSource& source, Workers& workers);

}  // namespace pulsepack
