// The copy of a step that the ranks of a machine share, and a rank as that copy sees it.
#pragma once

#include "base/file_lock.h"
#include "follow/rank_patches.h"
#include "pulsepack/pull.h"
#include "restore/store_reader.h"

namespace pulsepack {

struct Rank {
  // Throws `pruned` unless the step has all its tensors.
  StepContents fetch(const ChainView& view, const StepRecord& record) const;
  StepContents fetch(const StepSelector& selector) const;

  bool is_at(const StepContents& step) const;
  // The step from which sparse patches can take the engine to `target`. Null if it may hold any other.
  const StepContents* start_towards(const StepContents& target) const;
  // The runtime's handler, except that it tells of a stale chain once, and not at each try.
  std::function<void(const Notice&)> notices() const;

  std::shared_ptr<StoreReader> reader;
  std::optional<StepContents> current;
  // The steps whose patches were handed out and not committed. The engine may have taken any of them.
  std::vector<StepContents> uncommitted;
  std::shared_ptr<std::string> last_stale_notice = std::make_shared<std::string>();
};

class SharedCopy {
 public:
  virtual ~SharedCopy() = default;

  // Empty if the rank is at that step already. Leaves RankPatches::current to the caller.
  virtual std::optional<RankPatches> prepare(Rank& rank, const StepSelector& selector) = 0;
  virtual void note_failed_read(const Error& /*error*/) {}
};

std::unique_ptr<SharedCopy> copy_in_files(fs::path directory, PullerOptions options);
std::unique_ptr<SharedCopy> copy_in_memory(fs::path directory, PullerOptions options);

// The items that ranks take: the tensors.
ItemSet items_for_ranks(const Layout& layout);

// Takes an exclusive lock, however long that takes.
FileLock wait_for_lock(File file, const Runtime& runtime);

}  // namespace pulsepack
