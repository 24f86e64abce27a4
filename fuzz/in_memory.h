// Checkpoints and delta files that never touch a disk.
#pragma once

#include "pipeline/delta_reader.h"
#include "store/memory_store.h"

namespace pulsepack::fuzz {

class MemoryCheckpoint final : public Checkpoint {
 public:
  // Takes the own sizes and the tensors from `contents`, which has an entry for each of `files`.
  MemoryCheckpoint(std::vector<FileEntry> files, std::vector<Bytes> contents);

  const Layout& layout() const override { return layout_; }
  ByteView read(std::uint64_t block, MutableByteView scratch) override;

 private:
  std::vector<Bytes> contents_;
  Layout layout_;
};

ByteSource source_of(ByteView bytes);

// Small input can describe terabytes of zeros, legally. Targets stop with `cancelled` past this size.
inline constexpr std::uint64_t kLargestOutput = 4 * kMiB;

// The blocks of the target, in order.
Bytes patched_blocks(DeltaReader& reader, Checkpoint& base);

class SerialStore final : public MemoryStore {
 public:
  unsigned parallelism() const override { return 1; }
};

}  // namespace pulsepack::fuzz
