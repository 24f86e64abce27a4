// The redo journal of `pull`: patches to blocks, then the plan of the commit, then the size of the patches.
#pragma once

#include "base/file.h"
#include "pipeline/change_set.h"
#include "pull/records.h"

namespace pulsepack {

// Written to the journal as raw bytes, and followed by `count` ascending 32-bit positions and as many values,
// or by the whole block. The values are absolute, so a patch can be applied any number of times.
struct PatchHeader {
  std::uint64_t checksum = 0;  // of the rest of the header and of what follows it
  std::uint64_t result_checksum = 0;
  std::uint64_t offset = 0;  // of the block in its file
  std::uint32_t file = 0;    // among the plan's files
  std::uint32_t size = 0;
  std::uint32_t count = 0;  // 0: the whole block
  std::uint32_t width = 0;
};

struct BlockPatch {
  PatchHeader header;
  BlockChange change;
};

// Reads the patch at `offset` into `buffer`, and moves `offset` past it. Throws `corrupt`.
BlockPatch read_patch(const File& journal, std::uint64_t& offset, ChangeStorage::Buffer& buffer);
// Throws `corrupt`.
CommitPlan read_commit_plan(const File& journal);

// Creates its file at the first write.
class JournalWriter final : public ChangeStorage {
 public:
  // `plan_files` gives the place in the plan of each file of the layout.
  JournalWriter(fs::path path, const Layout& layout, std::vector<std::uint32_t> plan_files)
      : path_(std::move(path)), layout_(layout), plan_files_(std::move(plan_files)) {}

  void put(const Block& block, BlockChange change) override;
  BlockChange get(std::uint64_t block, Buffer& buffer) const override;

  // Marks the patched files in the plan, and counts the patches.
  void add_patches_to(CommitPlan& plan) const;
  // Appends the plan, and syncs and closes the file.
  void finish(const CommitPlan& plan);

 private:
  void append_bytes(ByteView bytes);

  fs::path path_;
  const Layout& layout_;
  std::vector<std::uint32_t> plan_files_;
  std::mutex mutex_;
  std::optional<File> file_;
  std::uint64_t size_ = 0;
  std::unordered_map<std::uint64_t, std::uint64_t> offsets_;  // by block
};

}  // namespace pulsepack
