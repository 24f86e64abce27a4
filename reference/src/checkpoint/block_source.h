// Where the bytes of a checkpoint's blocks come from.
#pragma once

#include "codec/block_change.h"
#include "format/layout.h"

namespace pulsepack {

struct Changes;

// How a block differs from the one of the same number in the step that the reader holds.
struct HeldChange {
  BlockChange change;              // sparse, in elements of the dtype
  std::uint64_t old_checksum = 0;  // unless nothing changed
};

// A block, with what its source learned while making it. All is valid until this thread's next read.
struct TracedBlock {
  ByteView bytes;
  std::optional<std::uint64_t> checksum;
  std::optional<HeldChange> from_held;
};

// read() may be called from many threads at once.
class BlockSource {
 public:
  virtual ~BlockSource() = default;

  // `scratch` is exactly as long as the block. The result is `scratch`, filled, or a view of memory that
  // the source already holds.
  virtual ByteView read(std::uint64_t block, MutableByteView scratch) = 0;
  virtual TracedBlock read_traced(std::uint64_t block, MutableByteView scratch) {
    return {read(block, scratch)};
  }

  // An encoder is done with this block as a base, and says how the new one differs.
  virtual void note_changes(std::uint64_t /*block*/, const Changes& /*changes*/) {}
};

// A source that knows what it holds.
class Checkpoint : public BlockSource {
 public:
  virtual const Layout& layout() const = 0;

  // Throws `bad_checkpoint` if the bytes may have changed since the checkpoint was opened.
  virtual void check_unchanged() const {}
};

}  // namespace pulsepack
