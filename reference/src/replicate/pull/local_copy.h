// One pulled directory and the store that it follows: all that the public classes and functions share.
#pragma once

#include "replicate/pull/chain_watch.h"
#include "replicate/pull/update.h"

namespace pulsepack {

class LocalCopy {
 public:
  LocalCopy(std::shared_ptr<Store> store, const fs::path& directory, PullerOptions options, Runtime runtime);

  // Creates and locks the state folder, if that is not done yet.
  const PullFolder& claim();
  // Null before the first commit, and while the directory is torn.
  const HeldRecord* held() const;

  // Null if there is nothing to do. The result is good until the next call of either method.
  std::shared_ptr<const Update> prepare(const StepSelector& step);
  void commit(const Update& update);
  // Throws `usage` unless it is the update that waits for its commit.
  void check_pending(const Update& update) const;

  // Whether the files are right for the held step. Reads them only if they changed since that was last known.
  bool is_intact();
  void mark_announced();

 private:
  void recover();
  void load_held();
  void load_held_contents();
  bool refresh_chain(const StepSelector& step);
  std::shared_ptr<const Update> prepare_from(const ChainView& view, const StepRecord& record);

  std::shared_ptr<Store> store_;
  fs::path directory_;
  PullerOptions options_;
  Runtime runtime_;
  Workers workers_{runtime_};
  ChainWatch chain_{*store_, options_, runtime_};
  std::optional<PullFolder> folder_;
  Holding holding_;
  bool may_be_stale_ = true;            // `holding_` may be behind the state folder
  std::optional<FileStamps> verified_;  // the held files, when they were last known to be right
  std::optional<FileStamps> refuted_;   // and when they were last found wrong
  std::shared_ptr<const Update> pending_;
};

}  // namespace pulsepack
