// The bytes that an edge is encoded from. They may lie on this machine, or be spread over a trainer's ranks.
#pragma once

#include "pipeline/encode_blocks.h"
#include "repository/attempt.h"
#include "repository/repository.h"

namespace pulsepack {

// What a delta is encoded against.
struct DeltaBase {
  Digest manifest;
  std::uint64_t block_count = 0;
  Spans spans;
  std::vector<Hop> path;  // from an anchor to the base; not used if there is a local copy
};

struct PackJob {
  Step step{};
  std::optional<DeltaBase> base;  // empty for an anchor that borrows nothing
  Checkpoint* local_base = nullptr;
  DigestScheme scheme = DigestScheme::sha256;
  bool takes_plain_hashes = false;
  std::optional<Loan> loan;  // for an anchor: the blocks that it may borrow, which `base` then maps

  ObjectKind kind() const { return base && !loan ? ObjectKind::delta : ObjectKind::anchor; }
};

struct PackedBlocks {
  EncodeResult encoded;
  std::vector<Pack> packs;
  std::vector<BorrowedBlock> borrowed;  // those of the loan that turned out to be of use, with their hashes
};

class StepSource {
 public:
  virtual ~StepSource() = default;

  virtual const Layout& layout() const = 0;
  // Throws if the bytes have changed or gone, so that there is no point in trying again.
  virtual void check_unchanged() const = 0;
  // With the plain hashes, which layout() lacks.
  virtual DigestTable hash_blocks(DigestScheme scheme) = 0;
  // Returns once all packs are durable.
  virtual PackedBlocks pack_blocks(const PackJob& job, Attempt& attempt) = 0;
  // Called if the last packs will not be committed, so that a source which stored them itself removes them.
  virtual void discard_packs() {}
};

// Some or all blocks of a checkpoint on this machine.
class LocalStepSource final : public StepSource {
 public:
  LocalStepSource(Checkpoint& checkpoint, BlockSet blocks, const EncodingOptions& encoding, Workers& workers)
      : checkpoint_(checkpoint), blocks_(std::move(blocks)), encoding_(encoding), workers_(workers) {}

  const Layout& layout() const override { return checkpoint_.layout(); }
  void check_unchanged() const override { checkpoint_.check_unchanged(); }
  DigestTable hash_blocks(DigestScheme scheme) override;
  PackedBlocks pack_blocks(const PackJob& job, Attempt& attempt) override;

 private:
  Checkpoint& checkpoint_;
  BlockSet blocks_;
  const EncodingOptions& encoding_;
  Workers& workers_;
};

}  // namespace pulsepack
