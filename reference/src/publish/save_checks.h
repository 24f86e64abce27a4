// Whether a save is a whole checkpoint of the store's run, by its own files and by the steps before it.
#pragma once

#include <list>

#include "publish/run_history.h"
#include "trainers/commit_markers.h"
#include "trainers/save_doubts.h"

namespace pulsepack {

// What is known about a save from the other saves, and from the watcher.
struct SaveContext {
  bool has_later_save = false;       // the trainer has since begun another save
  bool has_known_weights = false;    // some checkpoint there has weights in a known format
  bool has_original_times = true;    // the files have the times at which the trainer wrote them
  std::optional<Step> highest_step;  // of the checkpoints that are not passed over
  std::optional<fs::path> ready_file;
  // A watcher does not read again what has the sizes and times that were published.
  bool skips_unchanged = false;
  // Set by a watcher: whether it has waited long enough to take a save in doubt.
  std::optional<bool> has_waited;
};

// Whether the other saves can go on after this error.
bool blames_one_save(const Error& error);

// The user's ready file, or else the trainer's commit marker.
std::optional<fs::path> marker_of(const TrackedSave& tracked, const SaveContext& context);
bool may_take_in_doubt(const TrackedSave& tracked, const Doubt& doubt, const SaveContext& context);

// A check that finds a fault returns the reason, for a message.
class SaveChecks {
 public:
  SaveChecks(FolderPublisher& publisher, RunHistory& history, const StepOptions& options)
      : publisher_(publisher), history_(history), options_(options) {}

  // Call it when the folders may have changed.
  void forget_folders() { folders_ = {}; }

  std::optional<std::string> lacks_model_because(const TrackedSave& tracked, const SaveContext& context);
  std::optional<std::string> unfinished_because(const TrackedSave& tracked, Step step,
                                                const SaveContext& context);
  // By its own files and those beside it alone.
  std::optional<std::string> unfinished_because(const TrainerSave& save, bool had_trainer_state = false);
  std::optional<Doubt> doubt_about(const TrackedSave& tracked, const Layout& layout, Step step,
                                   const SaveContext& context);
  // For a save over a stored step: what shows that some files are still those of the earlier save.
  std::optional<std::string> mixed_because(const TrackedSave& tracked, const StepMatch& match,
                                           const SaveContext& context);
  // Whether a marker or the steps before it show that nothing more will be added to a stored save.
  bool is_known_finished(const TrackedSave& tracked, const SaveContext& context);
  // Why the save is not of the model that the store has around `step`.
  std::optional<std::string> other_run_because(const TrackedSave& tracked, const Layout& layout, Step step);
  // Checkpoints from a folder that the store does not know may carry its run on. They go among its steps, or
  // take their place, only if they are shown or said to be of that run. Otherwise this throws `conflict`.
  // Returns whether the folder is known to be the run's.
  bool check_same_run(std::list<TrackedSave>& saves, const fs::path& folder);

 private:
  FolderPublisher& publisher_;
  RunHistory& history_;
  const StepOptions& options_;
  TrainerFolders folders_;
};

}  // namespace pulsepack
