// Decoded blocks in a scratch file. Steps share the blocks that they have in common.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/file.h"
#include "checkpoint/block_source.h"

namespace pulsepack {

struct ScratchBlock : BlockDigest {
  std::uint64_t size = 0;
  std::uint64_t offset = 0;
};

// A step's blocks by number, absent or null where the bytes are not known. It is sparse because a small
// manifest can claim 2^27 blocks.
using StepBlocks = std::map<std::uint64_t, std::shared_ptr<const ScratchBlock>>;

// Thread-safe. It must outlive its blocks, whose space in the file is reused once they are released.
class ScratchBlocks {
 public:
  explicit ScratchBlocks(const fs::path& directory) : file_(File::scratch(directory)) {}

  // Without `keep_bytes` the block has its hashes, and cannot be read.
  std::shared_ptr<const ScratchBlock> add(ByteView bytes, const Xxh3& sums, DigestScheme scheme,
                                          bool keep_bytes);
  void read(const ScratchBlock& block, MutableByteView out) const { file_.read_at(block.offset, out); }

 private:
  std::uint64_t take_room(std::uint64_t size);

  File file_;
  std::mutex mutex_;
  std::uint64_t end_ = 0;
  std::multimap<std::uint64_t, std::uint64_t> free_offsets_;  // by size
};

// For a pass over blocks that were added with their bytes.
class ScratchSource final : public BlockSource {
 public:
  ScratchSource(const ScratchBlocks& scratch, const StepBlocks& blocks)
      : scratch_(scratch), blocks_(blocks) {}

  ByteView read(std::uint64_t block, MutableByteView out) override {
    scratch_.read(*blocks_.at(block), out);
    return out;
  }
  const BlockDigest* known_digest(std::uint64_t block) const override { return blocks_.at(block).get(); }

 private:
  const ScratchBlocks& scratch_;
  const StepBlocks& blocks_;
};

}  // namespace pulsepack
