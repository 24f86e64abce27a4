#include "pipeline/step_source.h"

#include <algorithm>

#include "base/sha256.h"
#include "pipeline/edge_writer.h"
#include "pipeline/origin_blocks.h"
#include "pipeline/replay.h"

namespace pulsepack {
namespace {

// Hashes the borrowed blocks as the encoder reads them, so that the origin is read once.
class LoanHasher final : public BlockSource {
 public:
  LoanHasher(std::unique_ptr<BlockSource> origin, Loan& loan) : origin_(std::move(origin)), loan_(loan) {}

  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    const ByteView bytes = origin_->read(block, scratch);
    BorrowedBlock& borrowed = loan_.blocks[loan_.find(block) - loan_.blocks.data()];
    if (!borrowed.is_hashed()) borrowed.sha256 = sha256(bytes);
    return bytes;
  }

 private:
  std::unique_ptr<BlockSource> origin_;
  Loan& loan_;
};

}  // namespace

DigestTable LocalStepSource::hash_blocks(DigestScheme scheme) {
  DigestTable digests = run_pass(blocks_, checkpoint_, workers_, {.activity = "comparing", .scheme = scheme});
  check_unchanged();
  return digests;
}

PackedBlocks LocalStepSource::pack_blocks(const PackJob& job, Attempt& attempt) {
  // A replay must be asked for every block that it plans.
  Spans spans;
  for (std::uint64_t i = 0; job.base && i < blocks_.size(); ++i) {
    if (const auto base_block = base_block_of(job.base->spans, blocks_[i]))
      append_span(spans, {blocks_[i], 1, *base_block});
  }
  Loan loan = job.loan.value_or(Loan{});
  std::erase_if(loan.blocks, [&](const BorrowedBlock& block) { return !base_block_of(spans, block.block); });
  std::unique_ptr<BlockSource> base;
  if (job.local_base != nullptr) {
    base = std::make_unique<MappedSource>(*job.local_base, spans);
  } else if (job.loan) {
    base = std::make_unique<OriginBlocks>(attempt.repository(), loan, layout(), workers_.runtime());
  } else if (job.base && !spans.empty()) {
    base = std::make_unique<Replay>(attempt.repository(),
                                    ReplayInput{job.base->path, &layout(), spans, job.base->block_count},
                                    workers_.runtime());
  }
  if (job.loan) base = std::make_unique<LoanHasher>(std::move(base), loan);
  EdgeWriter writer(attempt, job.kind(), job.step, {.is_sparse = job.base.has_value()});
  std::vector<std::uint64_t> without_base;
  const auto add = [&](const CodedBlock& coded, ByteView payload) {
    if (job.loan && !needs_base(coded.encoding)) without_base.push_back(coded.block);
    writer.add(coded, payload);
  };
  EncodeResult encoded =
      encode_blocks({blocks_, checkpoint_, spans, base.get(), job.scheme, job.takes_plain_hashes}, encoding_,
                    workers_, add);
  check_unchanged();
  if (job.scheme == DigestScheme::sha256) checkpoint_.keep_digests(encoded.digests);
  std::erase_if(loan.blocks, [&](const BorrowedBlock& block) {
    return std::ranges::binary_search(without_base, block.block);
  });
  for (BorrowedBlock& block : loan.blocks)
    block.checksum = encoded.base_checksums.find(block.block)->checksum;
  return {std::move(encoded), writer.finish_packs(), std::move(loan.blocks)};
}

}  // namespace pulsepack
