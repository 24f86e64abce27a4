// The pass that compares blocks with their base, and encodes, checksums and hashes them.
#pragma once

#include "format/edge.h"
#include "pipeline/block_pass.h"

namespace pulsepack {

// Receives coded blocks one at a time, in ascending order.
using CodedBlockSink = std::function<void(const CodedBlock& coded, ByteView payload)>;

// Reads a base by the numbers of the target's blocks.
class MappedSource final : public BlockSource {
 public:
  MappedSource(BlockSource& base, const Spans& spans) : base_(base), spans_(spans) {}

  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    return base_.read(in_base(block), scratch);
  }
  const BlockDigest* known_digest(std::uint64_t block) const override {
    return base_.known_digest(in_base(block));
  }
  void note_changes(std::uint64_t block, const Changes& changes, const BatchBlock* made) override {
    base_.note_changes(in_base(block), changes, made);
  }
  std::optional<DeviceBlock> on_device(std::uint64_t block, EditRoom& room) override {
    return base_.on_device(in_base(block), room);
  }

 private:
  std::uint64_t in_base(std::uint64_t block) const { return base_block_of(spans_, block).value(); }

  BlockSource& base_;
  const Spans& spans_;
};

struct EncodeInput {
  const BlockSet& blocks;
  BlockSource& target;
  const Spans& spans;           // empty for an anchor
  BlockSource* base = nullptr;  // by the numbers of the target's blocks
  DigestScheme scheme = DigestScheme::sha256;
  bool takes_plain_hashes = false;
};

// Counts the elements of tensors that had a base.
struct ElementCounts {
  std::uint64_t compared = 0;
  std::uint64_t changed = 0;

  void add(const ElementCounts& other) {
    compared += other.compared;
    changed += other.changed;
  }
};

struct EncodeResult {
  DigestTable digests;
  DigestTable base_checksums;       // of the base that each block had, by the number of the target's block
  std::uint64_t kept_checksum = 0;  // of the blocks that equal their base
  ElementCounts elements;
};

EncodeResult encode_blocks(const EncodeInput& input, const EncodingOptions& options, Workers& workers,
                           const CodedBlockSink& sink);

}  // namespace pulsepack
