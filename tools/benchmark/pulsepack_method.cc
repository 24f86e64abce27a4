#include "base/fail.h"
#include "codec/block_decoder.h"
#include "codec/block_encoder.h"
#include "kernels/checksum.h"
#include "method.h"
#include "transfer/encode_blocks.h"

namespace pulsepack::bench {
namespace {

struct StoredBlock {
  std::optional<CodedBlock> coded;  // empty if the block did not change
  Bytes payload;
};

// Patches each block in place as the library's hashing pass asks for it.
class PatchingSource final : public BlockSource {
 public:
  PatchingSource(const std::vector<StoredBlock>& blocks, Snapshot& weights)
      : blocks_(blocks), weights_(weights) {}

  ByteView read(std::uint64_t index, MutableByteView /*scratch*/) override {
    thread_local BlockDecoder decoder;
    const MutableByteView block = weights_.block(index);
    const StoredBlock& stored = blocks_[index];
    if (!stored.coded) return block;
    if (needs_base(stored.coded->encoding) && checksum(block) != stored.coded->base_checksum) {
      fail(ErrorClass::wrong_base, "the base of block {} does not match its checksum", index);
    }
    decoder.apply(stored.coded->encoding, stored.payload, block);
    return block;
  }

 private:
  const std::vector<StoredBlock>& blocks_;
  Snapshot& weights_;
};

class Pulsepack : public Method {
 public:
  Pulsepack(const EncodingOptions& options, Verification verification, Workers& workers)
      : workers_(workers), options_(options), verification_(verification) {}

  std::uint64_t encode(Snapshot* base, Snapshot& target) override {
    const Layout& layout = target.layout();
    blocks_.resize(layout.block_count());
    for (StoredBlock& block : blocks_) block.coded.reset();
    digests_ = encode_all(base, target);
    std::uint64_t size = 0;
    for (const StoredBlock& block : blocks_) size += block.coded ? block.payload.size() : 0;
    return size;
  }

  void apply(Snapshot& weights) override {
    PatchingSource source(blocks_, weights);
    const std::vector<ItemDigest> digests = visit_blocks(weights.layout(), all_items(weights.layout()),
                                                         source, workers_, {.hashing = verification_});
    for (std::size_t i = 0; i < digests.size(); ++i) {
      const bool same = verification_ == Verification::digest ? digests[i] == digests_[i]
                                                              : digests[i].checksum == digests_[i].checksum;
      if (!same) fail(ErrorClass::mismatch, "{} does not match its digest", weights.layout().describe(i));
    }
  }

 protected:
  virtual std::vector<ItemDigest> encode_all(Snapshot* base, Snapshot& target) {
    const ItemSet items = all_items(target.layout());
    const Spans spans = base != nullptr ? identity_spans(target.layout(), items) : Spans();
    const auto store = [&](const CodedBlock& coded, ByteView payload) {
      blocks_[coded.block].coded = coded;
      blocks_[coded.block].payload.assign(payload.begin(), payload.end());
    };
    return encode_blocks({target.layout(), items, target, spans, base}, options_, workers_, store).items;
  }

  Workers& workers_;
  std::vector<StoredBlock> blocks_;

 private:
  EncodingOptions options_;
  Verification verification_;
  std::vector<ItemDigest> digests_;
};

class PulsepackWithoutDigest final : public Pulsepack {
 public:
  explicit PulsepackWithoutDigest(Workers& workers)
      : Pulsepack({}, Verification::checksum, workers), encoders_(workers.pool().size()) {}

 private:
  std::vector<ItemDigest> encode_all(Snapshot* base, Snapshot& target) override {
    const auto encode_block = [&](const VisitedBlock& visited) {
      const ByteView old = base != nullptr ? base->block(visited.block) : ByteView();
      StoredBlock& stored = blocks_[visited.block];
      const std::optional<BlockEncoding> encoding = encoders_[visited.worker].encode(
          old, visited.bytes, target.format_of(visited.block), stored.payload);
      if (encoding) stored.coded = {.base_checksum = checksum(old), .encoding = *encoding};
    };
    return visit_blocks(target.layout(), all_items(target.layout()), target, workers_,
                        {.hashing = Verification::checksum, .in_parallel = encode_block});
  }

  std::vector<BlockEncoder> encoders_;
};

}  // namespace

std::unique_ptr<Method> make_pulsepack(const EncodingOptions& options, Verification verification,
                                       Workers& workers) {
  return std::make_unique<Pulsepack>(options, verification, workers);
}

std::unique_ptr<Method> make_pulsepack_without_digest(Workers& workers) {
  return std::make_unique<PulsepackWithoutDigest>(workers);
}

}  // namespace pulsepack::bench
