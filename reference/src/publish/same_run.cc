#include "publish/same_run.h"

#include "base/fail.h"
#include "trainers/save_doubts.h"

namespace pulsepack {

std::optional<std::string> unlike_run_because(RunHistory& history, const TrackedSave& tracked,
                                              const Layout& layout, Step step) {
  if (!history.view()) return std::nullopt;
  std::vector<StepRecord> known = history.checkpoints_before(Step{number_of(step) + 1});
  if (known.empty()) known = history.checkpoints_before(Step{UINT64_MAX});
  const std::shared_ptr<const Layout> stored = known.empty() ? nullptr : history.layout_of(known.front());
  if (!stored) return std::nullopt;
  // One trainer may change its format, and a model that was published by hand may have any.
  const SaveNote note = history.note_of(known.front());
  const bool by_names = tracked.found.name.step && (note.series != 0 || note.saved_at == 0) &&
                        note.output_folder != folder_id_of(tracked.output_folder());
  const std::optional<std::string> unlike = unlike_because(*stored, layout, by_names);
  if (!unlike) return std::nullopt;
  return fmt::format(
      "looks like another run than the store's step {}: {}; publish it to a store of its own, or pass "
      "--same-run",
      number_of(known.front().step), *unlike);
}

bool check_same_run(RunHistory& history, std::list<TrackedSave>& saves, const fs::path& folder,
                    const StepOptions& options) {
  if (!history.view() || options.same_run) return false;
  const std::set<std::uint64_t> known_folders = history.recent_folders();
  if (known_folders.contains(folder_id_of(folder))) return true;
  bool shares_a_step = false;
  const TrackedSave* differs = nullptr;
  const TrackedSave* is_older = nullptr;
  for (TrackedSave& tracked : saves) {
    const std::optional<Step> step = tracked.found.name.step;
    if (!step || *step > history.view()->head().step || tracked.output_folder() != folder ||
        !tracked.save.has_model())
      continue;
    try {
      const Standing standing = history.standing_of(tracked, *step, true);
      if (!standing.record || history.note_of(*standing.record).is_final) {
        // A run that carries on may meet the number that its last final model was given.
        if (*step < history.view()->head().step || !standing.record) is_older = &tracked;
        continue;
      }
      if (standing.likeness.has_other_weights) differs = &tracked;
      shares_a_step = shares_a_step || !standing.likeness.has_other_weights;
    } catch (const Error& error) {
      if (!blames_one_save(error)) throw;
    }
  }
  // Forks of one run share their first steps, so a shared step vouches only where no folder is on record.
  if (differs != nullptr && !options.rewind && !(shares_a_step && known_folders.empty())) {
    fail(ErrorClass::conflict,
         "{} has other weights than the store's step {}, which came from another folder; publish another run "
         "to a "
         "store of its own, or pass --rewind if this one restarted there",
         differs->found.place.describe(), number_of(*differs->found.name.step));
  }
  if (is_older != nullptr && !options.insert && !shares_a_step && !known_folders.empty()) {
    fail(ErrorClass::conflict,
         "{} would go among steps that came from another folder; publish another run to a store of its own, "
         "or "
         "pass --same-run if it is this one",
         is_older->found.place.describe());
  }
  return is_older != nullptr || shares_a_step;
}

}  // namespace pulsepack
