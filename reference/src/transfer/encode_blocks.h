// Compares a checkpoint with its base, and codes, checksums and hashes it, in one pass.
#pragma once

#include "format/edge.h"
#include "transfer/block_pass.h"
#include "transfer/step_contents.h"

namespace pulsepack {

// Receives coded blocks one at a time, in ascending order.
using CodedBlockSink = std::function<void(const CodedBlock& coded, ByteView payload)>;

// Reads a base by the numbers of the target's blocks.
class MappedSource final : public BlockSource {
 public:
  MappedSource(BlockSource& base, const Spans& spans) : base_(base), spans_(spans) {}

  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    return base_.read(base_block_of(spans_, block).value(), scratch);
  }
  void note_changes(std::uint64_t block, const Changes& changes) override {
    base_.note_changes(base_block_of(spans_, block).value(), changes);
  }

 private:
  BlockSource& base_;
  const Spans& spans_;
};

struct EncodeInput {
  const Layout& layout;
  const ItemSet& items;
  BlockSource& target;
  const Spans& spans;           // empty for an anchor
  BlockSource* base = nullptr;  // by the numbers of the target's blocks; read once for each block in `spans`
};

struct EncodeResult {
  std::vector<ItemDigest> items;
  // The number and the checksum of each block of the base that was read.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> base_checksums;
  std::uint64_t kept_checksum = 0;  // of the blocks that equal their base
};

EncodeResult encode_blocks(const EncodeInput& input, const EncodingOptions& options, Workers& workers,
                           const CodedBlockSink& sink);

// Compares what the encoder read of the base with the base's manifest. With `local`, also reads the blocks
// that the encoder had no use for; without it, skips their items.
std::optional<std::size_t> first_wrong_base_item(const StepContents& base, const EncodeResult& encoded,
                                                 Checkpoint* local, Workers& workers);

}  // namespace pulsepack
