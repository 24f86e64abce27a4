// Where a save on disk stands against the store: new, stored, saved again, or left from an abandoned branch.
#pragma once

#include <deque>
#include <set>

#include "publish/folder_publisher.h"
#include "publish/tracked_save.h"

namespace pulsepack {

// How a save differs from a step.
struct Likeness {
  bool has_other_weights = false;
  bool is_other_kind = false;  // those are in other kinds of file, as an export beside what is left of a save
  bool has_changed_files = false;  // other than weights and logs
  bool has_gained_data = false;    // weights or state
  bool has_gained_settings = false;
  bool has_other_logs = false;
  bool has_lost_files = false;

  bool has_news() const {
    return has_other_weights || has_changed_files || has_gained_data || has_gained_settings;
  }
  bool is_same() const { return !has_news() && !has_other_logs && !has_lost_files; }
};

struct Standing {
  enum class Kind {
    is_new,      // above the head
    missed,      // below the head, and its number is free
    taken,       // a live step has its number
    left_behind  // pruned or abandoned
  };

  Kind kind{};
  std::string reason;                // for `left_behind`
  std::optional<StepRecord> record;  // these two for `taken`
  Likeness likeness;
};

// What manifests hold in place of a path and a name.
std::uint64_t folder_id_of(const fs::path& output_folder);
std::uint64_t series_id_of(const StepName& name);

// Based on one reading of the chain at a time.
class RunHistory {
 public:
  explicit RunHistory(FolderPublisher& publisher) : publisher_(publisher) {}

  // Reads the chain again. True if it has changed.
  bool reload();
  const std::optional<ChainView>& view() const { return view_; }
  std::optional<StepRecord> find_live(Step step) const;

  // Empty for a step whose manifest cannot be read.
  SaveNote note_of(const StepRecord& record);
  // When its weights were saved, or else when it was published, in the unit of file times.
  std::int64_t time_of(const StepRecord& record);
  std::int64_t rewound_at();
  // The output folders of the latest steps. None if they came from memory, or from an earlier release.
  std::set<std::uint64_t> recent_folders();

  // Null for a step whose manifest cannot be read.
  std::shared_ptr<const Layout> layout_of(const StepRecord& record);
  // Up to two whole checkpoints among the last three steps below `step`, the nearest first. If all three were
  // in doubt, the trainer has changed its habits.
  std::vector<StepRecord> checkpoints_before(Step step);

  // Reads the save if it must. `times_hold` is false for a copy that has lost its files' times.
  Standing standing_of(TrackedSave& tracked, Step step, bool times_hold);
  // Whether a step with this number was abandoned, or may have been pruned.
  bool has_had(Step step);
  // An abandoned step with this number and the save's weights.
  std::optional<StepRecord> find_abandoned_twin(TrackedSave& tracked, Step step);
  // Whether the names, sizes and times of the files are those that were published. It reads none of them.
  bool looks_stored(const TrainerSave& save, const StepRecord& record);

  // Under whatever names. False for a step whose manifest cannot be read.
  bool has_weights_of(const StepRecord& record, TrackedSave& tracked);

  struct Holder {
    StepRecord record;
    bool has_all_files = false;
  };
  // The latest step that has the save's weights, under whatever names.
  std::optional<Holder> find_holder(TrackedSave& tracked, bool among_checkpoints);

 private:
  struct Known {
    SaveNote note;
    std::int64_t published_at = 0;  // in the unit of file times
  };

  const Known& known(const StepRecord& record);
  const StepContents& contents_of(const StepRecord& record);
  // False if the store has damaged what `read` needs. Throws if a newer chain explains the failure.
  bool tolerate_damage(const std::function<void()>& read);
  const HashedSave& hashed(TrackedSave& tracked);
  Likeness compare(const StepRecord& record, TrackedSave& tracked);
  std::optional<StepRecord> find_abandoned(Step step, const std::function<bool(const StepRecord&)>& fits);
  std::optional<std::string> left_behind_because(TrackedSave& tracked, Step step, bool times_hold);

  FolderPublisher& publisher_;
  std::optional<ChainView> view_;
  std::map<Digest, Known> known_;
  std::deque<StepContents> contents_;  // the last few that were used
};

}  // namespace pulsepack
