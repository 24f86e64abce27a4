// Publishes what is new among several saves. `publish` makes one pass, and `publish --watch` makes many.
#pragma once

#include <list>

#include "publish/save_publisher.h"
#include "pulsepack/watch.h"
#include "trainers/save_uses.h"

namespace pulsepack {

class CheckpointSeries {
 public:
  CheckpointSeries(FolderPublisher& publisher, StepOptions options, SavePublisher::Callback on_published);

  // Reads the chain. Call it before a pass, and before anything is listed, since the store remembers
  // exclusions.
  void begin_pass();
  // Also knows one whose checkpoints have all been deleted since the store took them.
  bool is_output_folder(const fs::path& path);

  // Lists the folder. What it listed before keeps its state while its files stay the same. `elapsed` has
  // passed since then.
  void look_at(const fs::path& folder, std::chrono::milliseconds elapsed = {});
  TrackedSave& add_checkpoint(const fs::path& path, StepName name);

  // A watcher's pass leaves for a later one what has not settled, and what it refused a moment ago.
  void publish_pass(const WatchOptions* watch = nullptr, bool is_last = true);
  bool has_unsettled(const WatchOptions& watch) const;
  // Throws the first refusal, after a notice for each of the others.
  void throw_refusals();

 private:
  void look_again(TrackedSave& tracked, std::chrono::milliseconds elapsed);
  Surroundings surroundings_of(const TrackedSave& tracked, const WatchOptions* watch, bool is_last);
  bool times_hold();
  void consider(TrackedSave& tracked, const WatchOptions* watch, bool is_last);
  void free_sources(const WatchOptions* watch);

  FolderPublisher& publisher_;
  RunHistory history_;
  SavePublisher saver_;
  std::list<TrackedSave> saves_;
  std::map<fs::path, std::chrono::milliseconds> temporary_for_;
  std::set<fs::path> folders_of_this_run_;
  SaveUses uses_;
};

}  // namespace pulsepack
