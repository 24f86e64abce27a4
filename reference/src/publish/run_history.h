// Compares saves on disk with the store's steps. A save is new, stored, saved again, or left from an
// abandoned branch.
#pragma once

#include <deque>
#include <set>

#include "publish/folder_publisher.h"
#include "publish/tracked_save.h"

namespace pulsepack {

// How a save differs from a step.
struct SaveDiff {
  bool has_other_weights = false;
  // The other weights are in other kinds of file, as when a save's weights were deleted and an export
  // remains.
  bool is_other_kind = false;
  bool has_changed_files = false;  // other than weights and logs
  bool has_gained_data = false;    // weights or state
  bool has_gained_settings = false;
  bool has_other_logs = false;
  bool has_lost_files = false;

  bool has_new_content() const {
    return has_other_weights || has_changed_files || has_gained_data || has_gained_settings;
  }
  bool is_same() const { return !has_new_content() && !has_other_logs && !has_lost_files; }
};

// What the store has under a save's step number. All empty if the number is free.
struct StepMatch {
  std::optional<StepRecord> record;        // the live step with that number
  SaveDiff diff;                           // between the save and `record`
  std::optional<std::string> left_behind;  // why the save seems to be a pruned or abandoned step
};

// The hashes that a manifest records in place of the folder's path and the checkpoint's name.
std::uint64_t folder_id_of(const fs::path& output_folder);
std::uint64_t series_id_of(const StepName& name);

// Answers from the chain as reload() last read it, and caches the manifests that it fetches.
class RunHistory {
 public:
  explicit RunHistory(FolderPublisher& publisher) : publisher_(publisher) {}

  // Reads the chain again. True if it has changed.
  bool reload();
  const std::optional<ChainView>& view() const { return view_; }
  std::optional<StepRecord> find_live(Step step) const {
    return view_ ? view_->find_live(step) : std::nullopt;
  }

  // Fetches side by side the manifests of the live steps with these numbers, which are about to be compared
  // with saves. Does nothing unless the first of them needs a fetch.
  void read_ahead(std::span<const Step> steps);
  static constexpr std::size_t kMostStepsAhead = 8;
  // Null if that would take a request. Valid until the next call of another method.
  const StepContents* contents_if_fetched(const StepRecord& record) const;

  // Empty for a step whose manifest cannot be read.
  SaveNote note_of(const StepRecord& record) { return summary_of(record).note; }
  // When its weights were saved, or else when it was published, in the unit of file times.
  std::int64_t time_of(const StepRecord& record);
  // When the trainer last went back. 0 if it never did.
  std::int64_t rewound_at();
  // The output folders of the latest steps. Empty if their manifests name none.
  std::set<std::uint64_t> recent_folders();

  // Null for a step whose manifest cannot be read.
  std::shared_ptr<const Layout> layout_of(const StepRecord& record);
  // Up to two whole checkpoints among the last three steps below `step`, the nearest first. If all three were
  // in doubt, it is empty, so that the next save is taken as the trainer's new normal.
  std::vector<StepRecord> checkpoints_before(Step step);

  // May hash the save's files. `has_original_times` is false for a copy that has lost its files' times.
  StepMatch match_step(TrackedSave& tracked, Step step, bool has_original_times);
  // Whether a step with this number was abandoned, or may have been pruned.
  bool was_dropped(Step step);
  // An abandoned step with this number and, if a save is given, with that save's weights.
  std::optional<StepRecord> find_abandoned(Step step, TrackedSave* with_weights_of = nullptr);
  // Whether the names, sizes and times of the files are those that were published. It reads none of them.
  bool looks_stored(const TrainerSave& save, const StepRecord& record);

  // Whether the step has the save's weights, under any file names. False if its manifest cannot be read.
  bool has_weights_of(const StepRecord& record, TrackedSave& tracked);
  // Whether the save's model differs from the step's only in the pickles and padding of its containers, as
  // after a second torch.save of the same tensors. It reads the step's containers from the store.
  bool has_same_tensors(const StepRecord& record, const TrainerSave& save);

  struct StepWithWeights {
    StepRecord record;
    bool has_all_files = false;
  };
  // The latest step that has the save's weights. Steps named as checkpoints count only if
  // `among_checkpoints`.
  std::optional<StepWithWeights> find_step_with_weights(TrackedSave& tracked, bool among_checkpoints);

 private:
  struct ManifestSummary {
    SaveNote note;
    std::int64_t published_at = 0;  // in the unit of file times
  };

  struct FetchedAhead {
    std::optional<ManifestSummary> summary;
    std::optional<StepContents> contents;
  };

  static ManifestSummary summarize(const Manifest& manifest);
  // Thread-safe. It leaves out the contents of a checkpoint unless `of_checkpoints`, and whatever is damaged.
  FetchedAhead fetch_ahead(const StepRecord& record, bool of_checkpoints) const;
  void keep(const StepRecord& record, FetchedAhead fetched);
  std::int64_t find_time_of_rewind();
  const ManifestSummary& summary_of(const StepRecord& record);
  const StepContents& contents_of(const StepRecord& record);
  // False if the store has damaged what `read` needs. Throws if a newer chain explains the failure.
  bool tolerate_damage(const std::function<void()>& read);
  // Reads the save once. Its files are cut as those of `step`, so that they can be told from that step's
  // without a download.
  const HashedSave& hashed(TrackedSave& tracked, const Layout& step);
  bool are_matches_true(const StepRecord& record, const HashedSave& save);
  SaveDiff compare(const StepRecord& record, TrackedSave& tracked);
  std::optional<std::string> left_behind_because(TrackedSave& tracked, Step step, bool has_original_times);

  FolderPublisher& publisher_;
  std::optional<ChainView> view_;
  std::optional<std::int64_t> rewound_at_;  // in `view_`
  std::map<Digest, ManifestSummary> summaries_;
  std::deque<StepContents> contents_;  // the last few that were used
};

}  // namespace pulsepack
