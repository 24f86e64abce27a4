// One pulled directory and the store that it follows. Puller, pull() and follow() are built on this.
#pragma once

#include "chain/chain_reader.h"
#include "pull/update.h"

namespace pulsepack {

class LocalCopy {
 public:
  LocalCopy(std::shared_ptr<Store> store, const fs::path& directory, PullerOptions options, Runtime runtime);

  // Creates and locks the state folder, if that is not done yet.
  const PullFolder& claim();
  // Null before the first commit, and while the directory is torn.
  const CurrentRecord* current() const;
  // Of the current step, which must exist.
  PulledStep summary() const { return current_.summary(); }

  // The step that prepare() last looked for, if the store had it.
  const std::optional<StepRecord>& last_wanted() const { return found_; }

  // Null if there is nothing to do. The result is good until the next call of either method.
  std::shared_ptr<const Update> prepare(const StepSelector& step);
  void commit(const Update& update);
  // Throws `usage` unless it is the update that waits for its commit.
  void check_pending(const Update& update) const;

  // Whether the files are right for the current step. Reads them only if they changed since that was last
  // known.
  bool is_intact();
  void mark_announced();

 private:
  void recover();
  void load_current();
  void load_current_contents();
  void check_adoption(const ChainView& view, const StepRecord& record);
  ChainReader::Options chain_options();
  std::shared_ptr<const Update> prepare_from(const ChainView& view, const StepRecord& record);

  Repository repository_;
  fs::path directory_;
  PullerOptions options_;
  GlobUse exclude_use_{"the exclusion", options_.exclude};
  Runtime runtime_;
  Workers workers_{runtime_};
  StepSelector wanted_;
  std::optional<StepRecord> found_;
  ChainReader chain_{repository_, chain_options()};
  std::optional<PullFolder> folder_;
  CurrentState current_;
  bool may_be_stale_ = true;               // `current_` may be behind the state folder
  bool is_adoption_checked_ = false;       // in this call of prepare()
  std::optional<FileStamps> verified_;     // the current files, when they were last known to be right
  std::optional<FileStamps> found_wrong_;  // the same, when they were last found wrong
  std::shared_ptr<const Update> pending_;
};

}  // namespace pulsepack
