#include "publish/same_run.h"

#include "base/fail.h"
#include "pulsepack/advice.h"
#include "trainers/save_doubts.h"

namespace pulsepack {

std::optional<std::string> other_run_because(RunHistory& history, const TrackedSave& tracked,
                                             const Layout& layout, Step step) {
  if (!history.view()) return std::nullopt;
  std::vector<StepRecord> known = history.checkpoints_before(Step{number_of(step) + 1});
  if (known.empty()) known = history.checkpoints_before(Step{UINT64_MAX});
  const std::shared_ptr<const Layout> stored = known.empty() ? nullptr : history.layout_of(known.front());
  if (!stored) return std::nullopt;
  // File names count only between checkpoints of different folders: a trainer may change its format, and a
  // model without a step may have any.
  const SaveNote note = history.note_of(known.front());
  const bool by_names = tracked.found.name.step && (note.series != 0 || note.saved_at == 0) &&
                        note.output_folder != folder_id_of(tracked.output_folder());
  const std::optional<std::string> unlike = other_model_because(*stored, layout, by_names);
  if (!unlike) return std::nullopt;
  return fmt::format(
      "looks like another run than the store's step {}: {}; another run needs a store of its own",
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
      const StepMatch match = history.match_step(tracked, *step, true);
      if (!match.record || history.note_of(*match.record).is_final) {
        // A resumed run may save the step whose number its earlier final model was given.
        if (*step < history.view()->head().step || !match.record) is_older = &tracked;
        continue;
      }
      if (match.diff.has_other_weights) differs = &tracked;
      shares_a_step = shares_a_step || !match.diff.has_other_weights;
    } catch (const Error& error) {
      if (!blames_one_save(error)) throw;
    }
  }
  // Forks of one run share their first steps, so a shared step is proof only if the store knows no folder.
  if (differs != nullptr && !options.rewind && !(shares_a_step && known_folders.empty())) {
    const Step step = *differs->found.name.step;
    fail(ErrorClass::conflict, {{Advice::publish_with_rewind, std::to_string(number_of(step))}},
         "{} has other weights than the store's step {}, which came from another folder, so either it is "
         "another run, which needs a store of its own, or this run restarted there",
         differs->found.place.describe(), number_of(step));
  }
  if (is_older != nullptr && !options.insert && !shares_a_step && !known_folders.empty()) {
    fail(ErrorClass::conflict, {Advice::same_run},
         "{} would go among steps that came from another folder; another run needs a store of its own",
         is_older->found.place.describe());
  }
  return is_older != nullptr || shares_a_step;
}

}  // namespace pulsepack
