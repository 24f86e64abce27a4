// Applies a delta file to a base, reading it once from front to back (spec/delta-file.md).
#pragma once

#include <map>

#include "format/frames.h"
#include "pipeline/block_pass.h"
#include "pulsepack/delta_file.h"

namespace pulsepack {

// Construct, open the base by base_files(), call bind(), and then apply().
class DeltaReader final : private BlockSource {
 public:
  // Reads the frames up to the first chunk.
  DeltaReader(ByteSource source, const std::optional<PublicKey>& trust);

  bool is_single_file() const { return begin_.single_file; }
  const std::vector<FileEntry>& base_files() const { return base_files_; }

  // Returns the layout of the target.
  const Layout& bind(Checkpoint& base);

  // The callbacks of `pass` see the blocks before they are verified.
  CheckedDigests apply(BlockPass pass, Workers& workers);
  // The same for a base that has the tensors alone. Returns the weights digest, which is always checked.
  ContentDigest apply_to_tensors(BlockPass pass, Workers& workers);

 private:
  struct PendingBlock {
    CodedBlock coded;
    Bytes payload;
  };

  ByteView read(std::uint64_t block, MutableByteView scratch) override {
    return read_traced(block, scratch).bytes;
  }
  TracedBlock read_traced(std::uint64_t block, MutableByteView scratch) override;
  Device* device_of(std::uint64_t block) const override;
  std::optional<DeviceBlock> on_device(std::uint64_t block, EditRoom& room) override;
  void skip(std::uint64_t block) override { take_coded(block); }
  // Null if the delta leaves the block alone. It stays valid until the block is taken.
  const PendingBlock* find_coded(std::uint64_t block);
  std::optional<PendingBlock> take_coded(std::uint64_t block);
  void read_chunks_through(std::uint64_t block);

  FrameReader frames_;
  DeltaBegin begin_;
  std::vector<FileEntry> base_files_;
  std::vector<FileEntry> files_;
  std::vector<TensorEntry> tensors_;
  Spans spans_;
  Checkpoint* base_ = nullptr;
  Layout layout_;

  std::mutex mutex_;
  Frame frame_;                   // the next frame to be parsed
  std::uint64_t next_block_ = 0;  // later frames may only code blocks from this one on
  std::map<std::uint64_t, PendingBlock> pending_;
  std::vector<bool> is_coded_;
  std::exception_ptr stream_error_;
};

}  // namespace pulsepack
