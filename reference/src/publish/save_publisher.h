// Decides what one save of a trainer is to the store, and acts on it (docs/reference/trainers.md).
#pragma once

#include "publish/run_history.h"
#include "trainers/save_doubts.h"

namespace pulsepack {

// What the other saves, and the watcher, tell about a save.
struct Surroundings {
  bool has_later_save = false;     // the trainer has gone on to another
  bool has_known_weights = false;  // some checkpoint there has weights in a known format
  bool times_hold = true;          // the files have the times at which the trainer wrote them
  Step highest_step{};             // of the checkpoints that are not passed over
  std::optional<fs::path> ready_file;
  // A watcher does not read again what has the sizes and times that were published.
  bool trusts_times = false;
  // Set by a watcher: whether it has waited long enough to take a save in doubt.
  std::optional<bool> has_waited;
};

class SavePublisher {
 public:
  using Callback = std::function<void(const Published&)>;

  SavePublisher(FolderPublisher& publisher, RunHistory& history, StepOptions options, Callback on_published)
      : publisher_(publisher),
        history_(history),
        options_(std::move(options)),
        on_published_(std::move(on_published)) {}

  const StepOptions& options() const { return options_; }

  // Leaves the save stored, passed over or refused. Errors in reading it, and those of the store, are thrown.
  void consider(TrackedSave& tracked, const Surroundings& around);
  // Whether a marker or the steps before it show that nothing more will be added to the save.
  bool is_known_finished(const TrackedSave& tracked, const Surroundings& around);

  void say_once(const std::string& notice);
  void pass_over(const std::string& described, const std::string& reason);

 private:
  enum class Way { add, replace, rewind };

  void consider_checkpoint(TrackedSave& tracked, const Surroundings& around);
  void consider_unnumbered(TrackedSave& tracked, const Surroundings& around);
  // Empty if that has settled it.
  std::optional<Way> way_to_taken_step(TrackedSave& tracked, const Standing& standing,
                                       const Surroundings& around);
  std::optional<Way> way_to_resave(TrackedSave& tracked, const StepRecord& record);
  std::optional<std::string> lack_of_model(const TrackedSave& tracked, const Surroundings& around);
  std::optional<Doubt> doubt_about(const TrackedSave& tracked, const Layout& layout, Step step,
                                   const Surroundings& around);
  std::optional<std::string> mixture_with(const TrackedSave& tracked, const Standing& standing,
                                          const Surroundings& around);
  std::optional<std::string> other_run_because(const TrackedSave& tracked, const Layout& layout, Step step);
  bool follows_trainer_state(Step step);

  void publish(TrackedSave& tracked, LocalCheckpoint& local, std::optional<Step> step, Way way,
               bool in_doubt);
  void mark_stored(TrackedSave& tracked, const Published& published, bool in_doubt);
  void mark_stored(TrackedSave& tracked, const StepRecord& record);
  void pass_over(TrackedSave& tracked, const std::string& reason);

  FolderPublisher& publisher_;
  RunHistory& history_;
  StepOptions options_;
  Callback on_published_;
  std::set<std::string> said_;
};

}  // namespace pulsepack
