#include "publish/save_checks.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

bool was_just_written(const TrainerSave& save) {
  constexpr std::chrono::seconds kQuiet(60);
  const std::chrono::nanoseconds age =
      std::chrono::system_clock::now().time_since_epoch() - std::chrono::nanoseconds(save.saved_at());
  return age < kQuiet;
}

}  // namespace

bool blames_one_save(const Error& error) {
  // Of the store's errors, only a damaged or missing object concerns a single step.
  if (error.origin() == ErrorOrigin::store)
    return error.error_class() == ErrorClass::corrupt || error.error_class() == ErrorClass::missing;
  switch (error.error_class()) {
    case ErrorClass::bad_checkpoint:
    case ErrorClass::torn:
    case ErrorClass::limit:
    case ErrorClass::busy:
    case ErrorClass::usage:
      return true;
    case ErrorClass::io:
      return !is_disk_full(error);
    default:
      return false;
  }
}

std::optional<fs::path> marker_of(const TrackedSave& tracked, const SaveContext& context) {
  return context.ready_file ? context.ready_file : commit_marker(tracked.save);
}

// Without a watcher, a refusal leaves the save to the next run of the command. That is worth it only if
// followers could not load the model, and the trainer may still be writing it.
bool may_take_in_doubt(const TrackedSave& tracked, const Doubt& doubt, const SaveContext& context) {
  if (context.has_waited) return *context.has_waited;
  return doubt.kind == Doubt::Kind::minor || context.has_later_save || !was_just_written(tracked.save) ||
         (tracked.is_named && doubt.kind != Doubt::Kind::open_file);
}

std::optional<std::string> SaveChecks::lacks_model_because(const TrackedSave& tracked,
                                                           const SaveContext& context) {
  const TrainerSave& save = tracked.save;
  if (options_.step || save.has(FileRole::weights) || (tracked.is_named && save.files().empty()))
    return std::nullopt;
  const std::optional<ChainView>& view = history_.view();
  const std::shared_ptr<const Layout> head = view ? history_.layout_of(view->head()) : nullptr;
  const auto head_has = [&](FileRole role) {
    return head && std::ranges::any_of(head->files(),
                                       [&](const FileEntry& file) { return role_of(file.path) == role; });
  };
  const bool is_lone_file = !is_folder(save.place().path);
  if (is_lone_file && (save.has(FileRole::unknown) || (tracked.is_named && save.has(FileRole::state))))
    return std::nullopt;
  if (context.has_known_weights || head_has(FileRole::weights))
    return "it holds no weights, unlike the other steps";
  // A run's first steps may hold only its configuration, if they are given one by one and named as steps.
  const bool is_configuration_only = tracked.found.name.step && tracked.listed_in.empty() &&
                                     save.has(FileRole::setting) && !save.has(FileRole::state) &&
                                     !head_has(FileRole::unknown);
  return save.has(FileRole::unknown) || is_configuration_only ? std::nullopt
                                                              : std::optional("it holds no weights");
}

std::optional<std::string> SaveChecks::unfinished_because(const TrackedSave& tracked, Step step,
                                                          const SaveContext& context) {
  if (context.ready_file && !status_of(*context.ready_file))
    return fmt::format("it has no file {}", quote(context.ready_file->filename().native()));
  const std::vector<StepRecord> before = history_.checkpoints_before(step);
  const std::shared_ptr<const Layout> layout = before.empty() ? nullptr : history_.layout_of(before.front());
  return unfinished_because(tracked.save, layout && layout->find_file(kTrainerState));
}

std::optional<std::string> SaveChecks::unfinished_because(const TrainerSave& save, bool had_trainer_state) {
  return pulsepack::unfinished_because(save, had_trainer_state || folders_.follows_trainer_checkpoint(save),
                                       publisher_.input().exclude);
}

std::optional<Doubt> SaveChecks::doubt_about(const TrackedSave& tracked, const Layout& layout, Step step,
                                             const SaveContext& context) {
  // A copied folder may have its marker slightly older than its weights. A second save comes much later.
  constexpr std::chrono::seconds kCopyTime(2);
  const std::optional<fs::path> marker = marker_of(tracked, context);
  if (std::optional<Doubt> open = find_open_file(tracked.save)) return open;
  if (!tracked.found.name.step) return std::nullopt;
  // After a rewind, the trainer is known to save over old folders.
  const std::int64_t rewound_at = history_.rewound_at();
  const bool has_gone_back = rewound_at != 0;
  const std::optional<StepRecord> stored = history_.find_live(step);
  if (!stored && (has_gone_back || !context.has_later_save)) {
    if (auto newer =
            newer_than_marker(tracked.save, marker, has_gone_back ? std::chrono::seconds(0) : kCopyTime))
      return Doubt{std::move(*newer), Doubt::Kind::partial_model};
  }
  if (!stored && !marker && has_gone_back && tracked.save.saved_at() > rewound_at) {
    // In a step that is new, one old file may be a copy that has kept its time.
    const bool has_only_old_state =
        tracked.save.last_written(FileRole::state).value_or(INT64_MAX) <= rewound_at;
    for (const FileRole role : {tracked.save.model_role(), FileRole::state}) {
      auto left = left_from_earlier_save(tracked.save, role, rewound_at);
      if (left && (has_only_old_state || history_.was_dropped(step)))
        return Doubt{std::move(*left), Doubt::Kind::partial_model};
    }
  }
  std::vector<StepRecord> examples = history_.checkpoints_before(step);
  // A run's first step has only its own earlier save as an example, unless the user asks to replace that.
  const bool is_asked_to_rewind = tracked.is_named && options_.rewind;
  if (stored && (!examples.empty() || !is_asked_to_rewind) &&
      history_.note_of(*stored).counts_as_checkpoint())
    examples.push_back(*stored);
  std::vector<std::shared_ptr<const Layout>> earlier;
  for (const StepRecord& record : examples) {
    if (std::shared_ptr<const Layout> known = history_.layout_of(record)) earlier.push_back(std::move(known));
  }
  return find_shortfall(layout, earlier, marker.has_value(), publisher_.input().exclude);
}

std::optional<std::string> SaveChecks::mixed_because(const TrackedSave& tracked, const StepMatch& match,
                                                     const SaveContext& context) {
  const std::optional<fs::path> marker = marker_of(tracked, context);
  const SaveDiff& diff = match.diff;
  // A tracker is written after each save, so its time counts even if it names another step.
  if (auto newer = newer_than_marker(tracked.save,
                                     marker || !diff.has_other_weights ? marker : tracker_of(tracked.save)))
    return newer;
  if (marker || !diff.has_other_weights) return std::nullopt;
  if (tracked.save.has(FileRole::state) && !diff.has_changed_files && !diff.has_gained_data)
    return "it has new weights beside the stored optimizer state, so it may be a mixture of two saves";
  return left_from_earlier_save(tracked.save, tracked.save.model_role(),
                                history_.note_of(*match.record).saved_at);
}

bool SaveChecks::is_known_finished(const TrackedSave& tracked, const SaveContext& context) {
  return tracked.listed_in.empty() || context.has_later_save || marker_of(tracked, context) ||
         (tracked.save.has(FileRole::weights) &&
          status_of(tracked.found.place.path).value_or(FileStatus{}).is_regular) ||
         !history_.checkpoints_before(tracked.step).empty();
}

std::optional<std::string> SaveChecks::other_run_because(const TrackedSave& tracked, const Layout& layout,
                                                         Step step) {
  if (!history_.view() || options_.same_run || options_.step) return std::nullopt;
  std::vector<StepRecord> known = history_.checkpoints_before(Step{number_of(step) + 1});
  if (known.empty()) known = history_.checkpoints_before(Step{UINT64_MAX});
  const std::shared_ptr<const Layout> stored = known.empty() ? nullptr : history_.layout_of(known.front());
  if (!stored) return std::nullopt;
  // File names count only between checkpoints of different folders: a trainer may change its format, and a
  // model without a step may have any.
  const SaveNote note = history_.note_of(known.front());
  const bool by_names = tracked.found.name.step && (note.series != 0 || note.saved_at == 0) &&
                        note.output_folder != folder_id_of(tracked.output_folder());
  const std::optional<std::string> unlike = other_model_because(*stored, layout, by_names);
  if (!unlike) return std::nullopt;
  return fmt::format(
      "looks like another run than the store's step {}: {}; another run needs a store of its own",
      number_of(known.front().step), *unlike);
}

bool SaveChecks::check_same_run(std::list<TrackedSave>& saves, const fs::path& folder) {
  if (!history_.view() || options_.same_run) return false;
  const std::set<std::uint64_t> known_folders = history_.recent_folders();
  if (known_folders.contains(folder_id_of(folder))) return true;
  bool shares_a_step = false;
  const TrackedSave* differs = nullptr;
  const TrackedSave* is_older = nullptr;
  for (TrackedSave& tracked : saves) {
    const std::optional<Step> step = tracked.found.name.step;
    if (!step || *step > history_.view()->head().step || tracked.output_folder() != folder ||
        !tracked.save.has_model())
      continue;
    try {
      const StepMatch match = history_.match_step(tracked, *step, true);
      if (!match.record || history_.note_of(*match.record).is_final) {
        // A resumed run may save the step whose number its earlier final model was given.
        if (*step < history_.view()->head().step || !match.record) is_older = &tracked;
        continue;
      }
      if (match.diff.has_other_weights) differs = &tracked;
      shares_a_step = shares_a_step || !match.diff.has_other_weights;
    } catch (const Error& error) {
      if (!blames_one_save(error)) throw;
    }
  }
  // Forks of one run share their first steps, so a shared step is proof only if the store knows no folder.
  if (differs != nullptr && !options_.rewind && !(shares_a_step && known_folders.empty())) {
    const Step step = *differs->found.name.step;
    fail(ErrorClass::conflict, {{Advice::publish_with_rewind, std::to_string(number_of(step))}},
         "{} has other weights than the store's step {}, which came from another folder, so either it is "
         "another run, which needs a store of its own, or this run restarted there",
         differs->found.place.describe(), number_of(step));
  }
  if (is_older != nullptr && !options_.insert && !shares_a_step && !known_folders.empty()) {
    fail(ErrorClass::conflict, {Advice::same_run},
         "{} would go among steps that came from another folder; another run needs a store of its own",
         is_older->found.place.describe());
  }
  return is_older != nullptr || shares_a_step;
}

}  // namespace pulsepack
