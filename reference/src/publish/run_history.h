// Classifies a checkpoint in a trainer's folder against the store: new, stored, or left from an abandoned
// branch.
#pragma once

#include "publish/folder_publisher.h"

namespace pulsepack {

// The checkpoints that lie side by side, by step.
using Saves = std::map<Step, const TrainerSave*>;

struct Standing {
  enum class Kind {
    is_new,      // above the head
    stored,      // the store has these bytes as this step
    repeated,    // the same, but the trainer went back and saved them again
    diverged,    // the trainer went back and saved other bytes, which takes a rewind
    missed,      // below the head, and never stored
    left_behind  // pruned, abandoned, or thinned out since it was stored
  };

  Kind kind{};
  std::string reason;                // for the last three
  std::optional<StepRecord> record;  // for `stored` and `repeated`
};

// Based on one reading of the chain. File times decide only whether a checkpoint is passed over with a
// notice, or causes a rewind that the user has allowed.
class RunHistory {
 public:
  explicit RunHistory(FolderPublisher& publisher);

  const std::optional<ChainView>& view() const { return view_; }
  // Whether the store has had a step with this number, as far as it still knows.
  bool knows(Step step) const;
  // Whether it is worth reading a checkpoint that lay there before a watcher began.
  bool needs_look(Step step, const Saves& saves) const;

  // Reads the checkpoint if it must. `seen_saved` is true if the caller saw the trainer write it.
  Standing standing_of(Step step, const Saves& saves, bool seen_saved);

 private:
  enum class Likeness { same, thinned_out, other };

  Likeness compare(const StepRecord& record, const TrainerSave& save);
  Standing standing_of_old(Step step, const Saves& saves, bool seen_saved);
  bool is_left_from_rewind(Step step, const Saves& saves);
  bool is_latest_save(Step step, const Saves& saves) const;
  std::optional<StepRecord> find_abandoned(Step step) const;
  bool is_pruned(Step step) const;
  // In the unit of file times, and rounded up.
  std::int64_t time_of(const StepRecord& record) const;

  FolderPublisher& publisher_;
  std::optional<ChainView> view_;
  mutable std::map<Serial, std::int64_t> times_;
};

}  // namespace pulsepack
