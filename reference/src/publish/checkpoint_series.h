// Publishes what is new among several saves. `publish` makes one pass, and `publish --watch` makes many.
#pragma once

#include <list>

#include "publish/save_publisher.h"
#include "publish/source_removal.h"
#include "pulsepack/watch.h"
#include "trainers/save_uses.h"

namespace pulsepack {

class CheckpointSeries {
 public:
  CheckpointSeries(FolderPublisher& publisher, RunHistory& history, StepOptions options,
                   SavePublisher::Callback on_published);

  // Reads the chain. Call it before a pass, and before anything is listed, since the store remembers
  // exclusions.
  void begin_pass();
  // Also true for the store's own output folder after all its checkpoints have been deleted.
  bool is_output_folder(const fs::path& path);

  // A save that was listed before keeps its state while its files stay the same. `elapsed` is the time since
  // the last listing.
  void scan_folder(const fs::path& folder, std::chrono::milliseconds elapsed = {});
  TrackedSave& add_checkpoint(const fs::path& path, StepName name);

  // Unless it is the last, a watcher's pass skips saves that have not settled, or that were just refused.
  void publish_pass(const WatchOptions* watch = nullptr, bool is_last = true);
  bool has_unsettled(const WatchOptions& watch) const;
  // Throws the first refusal, after a notice for each of the others.
  void throw_refusals();

 private:
  using Saves = std::list<TrackedSave>;

  // What the decision on each save needs to know of all the numbered ones.
  struct Overview {
    std::int64_t latest_saved_at = INT64_MIN;
    bool has_known_weights = false;
    std::multimap<Step, TrackedSave*> by_step;
  };

  const Overview& overview();
  void read_ahead(Saves::const_iterator from);
  void rescan(TrackedSave& tracked, std::chrono::milliseconds elapsed);
  SaveContext context_of(const TrackedSave& tracked, const WatchOptions* watch, bool is_last);
  bool has_original_times();
  void consider(TrackedSave& tracked, const WatchOptions* watch, bool is_last);
  void remove_old_sources(const WatchOptions* watch, bool more_may_follow);
  void try_to_remove(TrackedSave& tracked, const TrackedSave* next, const WatchOptions* watch);

  FolderPublisher& publisher_;
  RunHistory& history_;
  SavePublisher saver_;
  Saves saves_;
  std::optional<Overview> overview_;  // empty if a save has changed since
  std::map<fs::path, std::chrono::milliseconds> temporary_for_;
  std::set<fs::path> folders_of_this_run_;
  // These last for one pass.
  SaveUses uses_;
  std::optional<SourceRemover> remover_;
  std::vector<TrackedSave*> stored_;  // those that may yet be removed, or count as kept
};

}  // namespace pulsepack
