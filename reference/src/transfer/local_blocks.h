// Local bytes of unknown age that may save a download: a hub snapshot, a damaged copy, a restore cut short.
#pragma once

#include <unordered_map>

#include "transfer/block_pass.h"

namespace pulsepack {

// A replay starts a block from here if its checksum is one that an edge on the path names. Only the final
// digest makes that safe.
struct LocalBlocks {
  // Both go by the numbers of the target's blocks, of which a small manifest can claim 2^27.
  BlockSource* source = nullptr;
  std::unordered_map<std::uint64_t, std::uint64_t> checksums;

  std::optional<std::uint64_t> checksum_of(std::uint64_t block) const {
    const auto found = checksums.find(block);
    return found != checksums.end() ? std::optional(found->second) : std::nullopt;
  }
};

// Checksums the target's blocks that `spans` covers. One that cannot be read is left out.
LocalBlocks survey_blocks(const Layout& target, const Spans& spans, BlockSource& source, Workers& workers);

}  // namespace pulsepack
