// Where the bytes of a checkpoint's blocks come from: files, tensors in memory, or a replay of a store.
#pragma once

#include "codec/block_change.h"
#include "device/device_block.h"
#include "format/digest_table.h"

namespace pulsepack {

struct BatchBlock;
struct Changes;

// How a block differs from the block with the same number in the reader's current step.
struct KnownChange {
  BlockChange change;              // sparse, in elements of the dtype
  std::uint64_t old_checksum = 0;  // not set if nothing changed
};

// A block, with its XXH3 and the changed elements if its source had to find those anyway.
// Valid until this thread's next read.
struct TracedBlock {
  ByteView bytes;
  std::optional<Xxh3> sums;
  std::optional<KnownChange> from_current;
};

// All methods may be called from many threads at once.
class BlockSource {
 public:
  virtual ~BlockSource() = default;

  // `scratch` is exactly as long as the block. Returns it filled, or a view of the source's own memory.
  virtual ByteView read(std::uint64_t block, MutableByteView scratch) = 0;
  virtual TracedBlock read_traced(std::uint64_t block, MutableByteView scratch) {
    return {read(block, scratch)};
  }

  // The memory that reading this block would start from, if it is at hand. It is only for prefetching.
  virtual ByteView peek(std::uint64_t /*block*/) { return {}; }
  // The block's own memory, if read() would have to copy it because its owner may write to it.
  virtual ByteView unsettled(std::uint64_t /*block*/) { return {}; }
  // Only a private copy answers this, since no other source is sure to be unchanged since it was hashed.
  // Only SHA-256 is worth keeping, and no other pass asks.
  virtual const BlockDigest* known_digest(std::uint64_t /*block*/) const { return nullptr; }
  // Tells a base how the new block differs from it, after the encoder has finished reading both. `made`
  // is the new block, if a device has it.
  virtual void note_changes(std::uint64_t /*block*/, const Changes& /*changes*/, const BatchBlock* /*made*/) {
  }

  // The device that should work on this block, if any. It must be quick.
  virtual Device* device_of(std::uint64_t /*block*/) const { return nullptr; }
  // How a device can make the block. It does not count as a read, and may be repeated.
  virtual std::optional<DeviceBlock> on_device(std::uint64_t /*block*/, EditRoom& /*room*/) {
    return std::nullopt;
  }
  // Takes the place of the read, for a block that a device has made.
  virtual void skip(std::uint64_t /*block*/) {}
};

// A source with a layout.
class Checkpoint : public BlockSource {
 public:
  virtual const Layout& layout() const = 0;

  // Throws `bad_checkpoint` if the bytes may have changed since the checkpoint was opened.
  virtual void check_unchanged() const {}
  // Gives a private copy the result of a pass over it, for known_digest().
  virtual void keep_digests(const DigestTable& /*digests*/) {}
};

}  // namespace pulsepack
