// Local bytes of unknown age that may save a download: a hub snapshot, a damaged copy, a restore cut short.
#pragma once

#include "pipeline/block_pass.h"

namespace pulsepack {

// A replay starts a block from here if its checksum is one that an edge on the path names. That is safe only
// because the result is checked against the manifest. Both members go by the target's block numbers.
struct LocalBlocks {
  BlockSource* source = nullptr;
  DigestTable checksums;

  bool has(std::uint64_t block, std::uint64_t checksum) const {
    const BlockDigest* digest = checksums.find(block);
    return digest != nullptr && digest->checksum == checksum;
  }
};

// Checksums the target's blocks that `spans` covers. A damaged copy may lack some, which are left out.
inline LocalBlocks scan_blocks(const Layout& target, const Spans& spans, BlockSource& source,
                               Workers& workers) {
  const BlockPass pass{
      .activity = "checking local files", .hashing = Verification::checksum, .skips_unreadable = true};
  return {&source, run_pass({target, spans}, source, workers, pass)};
}

}  // namespace pulsepack
