// The redo journal of `pull`: patches to blocks, then the plan of the commit, then the size of the patches.
#pragma once

#include "pipeline/block_pass.h"
#include "pipeline/change_set.h"
#include "pull/pull_folder.h"

namespace pulsepack {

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

// Does the checks and copies that may fail while the directory is still whole. Then renames the prepared
// journal, which starts the commit. The caller of this and of redo_journal() holds the commit lock.
void begin_commit(const PullFolder& folder, const CommitPlan& plan);

// Applies the journal from any point of a commit to its end, and ignores cancellation. Throws `corrupt` if
// the journal or a patched file is damaged; the directory then stays torn.
CurrentRecord redo_journal(const PullFolder& folder, Workers& workers);

}  // namespace pulsepack
