// The bytes of a step that is being published, which may lie on several machines.
#pragma once

#include "transfer/encode_blocks.h"
#include "transfer/fetch.h"

namespace pulsepack {

// What a delta is encoded against.
struct DeltaBase {
  Digest manifest;
  std::uint64_t block_count = 0;
  Spans spans;
  std::vector<Hop> path;  // from an anchor; empty if there is a local copy
};

struct PackJob {
  Step step{};
  std::optional<DeltaBase> base;  // empty for an anchor
  Checkpoint* local_base = nullptr;
  // Throws if what was read must not be published.
  std::function<void(const EncodeResult&)> check;

  ObjectKind kind() const { return base ? ObjectKind::delta : ObjectKind::anchor; }
};

struct PackedBlocks {
  EncodeResult encoded;
  std::vector<Pack> packs;
};

class StepSource {
 public:
  virtual ~StepSource() = default;

  virtual const Layout& layout() const = 0;
  // Throws if there is no point in reading the bytes again.
  virtual void check_unchanged() const = 0;
  virtual std::vector<ItemDigest> hash_items() = 0;
  // Returns once all packs are durable.
  virtual PackedBlocks pack_blocks(const PackJob& job, Attempt& attempt) = 0;
};

// The chosen items of a checkpoint on this machine.
class LocalStepSource final : public StepSource {
 public:
  // Sees each coded block before it is packed, and may give it another number.
  using Renumber = std::function<void(CodedBlock&)>;

  LocalStepSource(Checkpoint& checkpoint, ItemSet items, const EncodingOptions& encoding, Workers& workers,
                  Renumber renumber = nullptr);

  const Layout& layout() const override { return checkpoint_.layout(); }
  void check_unchanged() const override { checkpoint_.check_unchanged(); }
  std::vector<ItemDigest> hash_items() override;
  PackedBlocks pack_blocks(const PackJob& job, Attempt& attempt) override;

 private:
  Checkpoint& checkpoint_;
  ItemSet items_;
  const EncodingOptions& encoding_;
  Workers& workers_;
  Renumber renumber_;
};

}  // namespace pulsepack
