// Tells from repeated looks at a trainer's output folder which checkpoints are whole.
#pragma once

#include "publish/run_history.h"
#include "pulsepack/watch.h"

namespace pulsepack {

struct WatchedCheckpoint {
  TrainerSave save;
  std::optional<std::string> scan_fault;
  std::chrono::milliseconds unchanged_for{0};
  bool is_handled = false;  // published or passed over
  bool seen_saved = false;  // its weights appeared or changed while the watcher ran
  // The weights files that still have the bytes of an earlier save, while the trainer saves over the folder.
  std::set<std::string> outdated;
  std::optional<std::string> waits_because;
  std::chrono::milliseconds next_try_in{0};
};

struct Wholeness {
  bool is_whole = false;
  // Why it is not whole, or a doubt that is left. Empty while it is just being written.
  std::optional<std::string> remark;
};

class WatchedFolder {
 public:
  WatchedFolder(fs::path folder, const WatchOptions& options, FolderPublisher& publisher)
      : folder_(std::move(folder)), options_(options), publisher_(publisher) {}

  // `elapsed` has passed since the last look.
  void look(std::chrono::milliseconds elapsed);
  void look_again(WatchedCheckpoint& checkpoint) { update(checkpoint, {}); }

  std::map<Step, WatchedCheckpoint>& checkpoints() { return checkpoints_; }
  Saves saves() const;
  // `had_step` says that the store knows an earlier save of this step.
  Wholeness wholeness_of(Step step, bool had_step) const;
  // Later checkpoints are expected to have files like this one's.
  void learn_from(const TrainerSave& whole) { last_whole_ = whole.names(); }
  // How long to wait for a checkpoint that may be whole, but does not look it.
  std::chrono::milliseconds patience() const;

  void say_once(const std::string& notice);
  void pass_over(const fs::path& path, const std::string& reason);
  // Names all that was never published.
  void report_at_end();

 private:
  void update(WatchedCheckpoint& checkpoint, std::chrono::milliseconds elapsed);
  void note_changes(WatchedCheckpoint& checkpoint, const TrainerSave& now);
  std::optional<std::string> doubt_about_files(const WatchedCheckpoint& checkpoint) const;

  fs::path folder_;
  const WatchOptions& options_;
  FolderPublisher& publisher_;
  bool has_looked_ = false;
  std::map<Step, WatchedCheckpoint> checkpoints_;
  std::map<fs::path, std::chrono::milliseconds> temporary_for_;
  std::vector<std::string> last_whole_;
  std::set<std::string> said_;
};

}  // namespace pulsepack
