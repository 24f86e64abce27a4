// The block codec with its checksums, working in place as the baselines do.
#include "base/fail.h"
#include "codec/block_decoder.h"
#include "codec/block_encoder.h"
#include "kernels/checksum.h"
#include "method.h"

namespace pulsepack::bench {
namespace {

class CodecAlone final : public Method {
 public:
  explicit CodecAlone(ThreadPool& pool) : pool_(pool), encoders_(pool.size()), decoders_(pool.size()) {}

  std::uint64_t encode(Snapshot* base, Snapshot& target) override {
    blocks_.resize(target.layout().block_count());
    pool_.for_each(blocks_.size(), [&](unsigned worker, std::uint64_t i) {
      Coded& coded = blocks_[i];
      coded.encoding =
          encoders_[worker].encode(base != nullptr ? base->block(i) : ByteView(), target.block(i),
                                   target.format_of(i), coded.payload, &coded.checksums);
    });
    std::uint64_t size = 0;
    for (const Coded& coded : blocks_) size += coded.encoding ? coded.payload.size() : 0;
    return size;
  }

  void apply(Snapshot& weights, Checks /*checks*/) override {
    pool_.for_each(blocks_.size(), [&](unsigned worker, std::uint64_t i) {
      const Coded& coded = blocks_[i];
      if (coded.encoding) decoders_[worker].apply(*coded.encoding, coded.payload, weights.block(i));
      if (xxh3_of(weights.block(i)) != coded.checksums.block)
        fail(ErrorClass::mismatch, "block {} does not match its checksum", i);
    });
  }

 private:
  struct Coded {
    std::optional<BlockEncoding> encoding;  // empty if the block did not change
    Bytes payload;
    ChecksumPair checksums;
  };

  ThreadPool& pool_;
  std::vector<BlockEncoder> encoders_;
  std::vector<BlockDecoder> decoders_;
  std::vector<Coded> blocks_;
};

}  // namespace

std::unique_ptr<Method> make_codec_alone(Workers& workers) {
  return std::make_unique<CodecAlone>(workers.pool());
}

}  // namespace pulsepack::bench
