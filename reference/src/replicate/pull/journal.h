// The redo journal: patches to blocks, then the plan of the commit, then the size of the patches.
#pragma once

#include "base/file.h"
#include "kernels/kernel_set.h"
#include "replicate/pull/records.h"

namespace pulsepack {

// Stored as it is, and followed by `count` 32-bit positions and as many values, or by the whole block.
struct PatchHeader {
  std::uint64_t checksum = 0;  // of the rest of the header and of what follows it
  std::uint64_t result_checksum = 0;
  std::uint64_t offset = 0;  // of the block in its file
  std::uint32_t file = 0;    // among the plan's files
  std::uint32_t size = 0;
  std::uint32_t count = 0;  // 0: the whole block
  std::uint32_t width = 0;
};

// New values for a block. They are absolute, so a patch can be applied any number of times.
class BlockPatch {
 public:
  // Takes the whole block if that is smaller than `positions` with their values. Sets the count and the
  // checksum.
  void encode(PatchHeader header, ByteView block, ConstIndexList positions);
  // Reads the patch at `offset`, and returns where the next one starts. Throws `corrupt`.
  std::uint64_t read(const File& journal, std::uint64_t offset);

  const PatchHeader& header() const { return header_; }
  bool is_whole() const { return header_.count == 0; }
  ByteView bytes() const { return bytes_; }
  std::uint32_t position(std::size_t i) const {
    return load_le<std::uint32_t>(&bytes_[sizeof(PatchHeader) + 4 * i]);
  }
  ByteView values() const { return bytes().subspan(sizeof(PatchHeader) + std::size_t{4} * header_.count); }

  // False unless the result has its checksum.
  bool apply(MutableByteView block) const;

 private:
  void make_room();

  PatchHeader header_;
  Bytes bytes_;
};

// Creates its file at the first write.
class JournalWriter {
 public:
  explicit JournalWriter(fs::path path) : path_(std::move(path)) {}

  std::uint64_t size() const { return size_; }
  void add(const BlockPatch& patch) { write(patch.bytes()); }
  // Adds the plan, and syncs the file.
  void finish(const CommitPlan& plan);

 private:
  void write(ByteView bytes);

  fs::path path_;
  std::optional<File> file_;
  std::uint64_t size_ = 0;
};

// Throws `corrupt`.
CommitPlan read_commit_plan(const File& journal);

}  // namespace pulsepack
