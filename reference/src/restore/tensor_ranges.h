// Reading tensors in parts. A manifest has the hash of a whole tensor only, so readers of its parts hand the
// hashes of their blocks to one that checks them together.
#pragma once

#include "pipeline/block_pass.h"
#include "pipeline/step_contents.h"

namespace pulsepack {

// Where the bytes of some ranges of tensors should go.
class RangeTargets {
 public:
  explicit RangeTargets(const Layout& layout) : layout_(layout) {}

  // Throws `usage` if the range is not inside the tensor.
  void add(std::size_t tensor, std::uint64_t offset, MutableByteView out);

  // Maps each block that a range touches to itself.
  Spans blocks() const;
  // Several threads may call it at once.
  void take(const Block& block) const;

 private:
  struct Target {
    std::uint64_t offset = 0;  // in the block
    MutableByteView out;
  };

  const Layout& layout_;
  std::multimap<std::uint64_t, Target> by_block_;
};

// Lists the blocks of the items that `found` has only a part of.
Bytes write_receipt(const Layout& layout, const DigestTable& found);

void check_receipts_of(const StepContents& contents, std::span<const Bytes> receipts);

}  // namespace pulsepack
