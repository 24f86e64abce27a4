#include "publish/save_publisher.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "pulsepack/advice.h"
#include "trainers/commit_markers.h"

namespace pulsepack {
namespace {

using SaveState = TrackedSave::State;

void refuse(TrackedSave& tracked, ErrorClass error_class, const std::string& reason,
            const Hints& hints = {}) {
  tracked.state = SaveState::refused;
  tracked.refusal = Error(error_class, tracked.found.place.describe() + ' ' + reason).with_more_hints(hints);
}

void refuse_unfinished(TrackedSave& tracked, const std::string& reason, const Hints& hints = {}) {
  refuse(tracked, ErrorClass::bad_checkpoint, "is not completely saved: " + reason, hints);
}

}  // namespace

void SavePublisher::notify_once(NoticeKind kind, const std::string& text, const Hints& hints) {
  if (notified_.insert(text).second) notify(publisher_.runtime(), kind, text, hints);
}

void SavePublisher::pass_over(const std::string& described, const std::string& reason, const Hints& hints) {
  notify_once(NoticeKind::left_out, fmt::format("passing over {}: {}", described, reason), hints);
}

void SavePublisher::pass_over(TrackedSave& tracked, const std::string& reason) {
  tracked.state = SaveState::passed_over;
  pass_over(tracked.found.place.describe(), reason);
}

void SavePublisher::consider(TrackedSave& tracked, const SaveContext& context) {
  if (tracked.scan_fault) throw Error(*tracked.scan_fault);
  if (tracked.is_checkpoint()) {
    consider_checkpoint(tracked, context);
  } else {
    consider_unnumbered(tracked, context);
  }
}

std::optional<SavePublisher::Action> SavePublisher::action_for_other_weights(TrackedSave& tracked,
                                                                             const StepMatch& match) {
  const StepRecord& record = match.record.value();
  const ChainView& view = *history_.view();
  const std::int64_t saved_at = tracked.save.saved_at();
  const std::uint64_t series = history_.note_of(record).series;
  const bool is_other_series =
      series != series_id_of(tracked.found.name) && (series != 0 || tracked.found.name.is_suffixed);
  if (is_other_series && tracked.found.name.is_suffixed && series != 0) {
    pass_over(tracked, fmt::format("step {} was published from another name", number_of(record.step)));
    return std::nullopt;
  }
  const bool is_same_kind = !match.diff.is_other_kind;
  if (options_.rewind && is_same_kind) return Action::rewind;
  if (is_same_kind && !is_other_series && saved_at > history_.time_of(record)) {
    if (saved_at > history_.time_of(view.head())) return Action::rewind;
    // The later steps were saved after this save, so they descend from it and stay.
    if (!view.chain().is_tagged(record.serial)) return Action::replace;
  }
  refuse(
      tracked, ErrorClass::conflict,
      fmt::format("has other weights than the store's step {}, but nothing shows that the trainer went back",
                  number_of(record.step)),
      {Advice::publish_alone_with_rewind});
  return std::nullopt;
}

std::optional<SavePublisher::Action> SavePublisher::action_for_stored_step(TrackedSave& tracked,
                                                                           StepMatch& match,
                                                                           const SaveContext& context) {
  const StepRecord& record = match.record.value();
  SaveDiff& diff = match.diff;
  const SaveNote note = history_.note_of(record);
  const ChainView& view = *history_.view();
  if (diff.is_same()) {
    const std::optional<fs::path> marker = marker_of(tracked, context);
    if (note.in_doubt && marker &&
        !checks_.doubt_about(tracked, tracked.hashed->layout, record.step, context) &&
        !newer_than_marker(tracked.save, marker))
      return Action::replace;
    // Asking to insert a step that has lost files brings those back.
    if (tracked.is_named && options_.insert && !record.dropped_files.empty()) return Action::replace;
    mark_stored(tracked, record);
    return std::nullopt;
  }
  const bool is_remnant = diff.is_other_kind || (diff.has_lost_files && !diff.has_other_weights);
  if (note.in_doubt && diff.has_new_content() && !is_remnant) return Action::replace;
  if (note.is_final && !options_.step && !view.chain().is_tagged(record.serial)) return Action::replace;
  const bool has_only_gained = !diff.has_other_weights && !diff.has_changed_files && !diff.has_lost_files;
  // Adding it fails with StepPublisher's message about the conflict.
  if (tracked.is_named) return has_only_gained && !options_.step ? Action::replace : Action::add;
  if (diff.has_other_weights) {
    if (tracked.save.saved_at() < history_.rewound_at() && history_.find_abandoned(record.step, &tracked)) {
      pass_over(tracked, "it is from before the run was rewound");
      return std::nullopt;
    }
    if (diff.has_lost_files || !history_.has_same_tensors(record, tracked.save))
      return action_for_other_weights(tracked, match);
    diff.has_other_weights = false;
    diff.has_changed_files = true;
  }
  if (!diff.has_new_content() && !diff.has_other_logs) {
    mark_stored(tracked, record);
    return std::nullopt;
  }
  // Old checkpoints often gain scores and logs. Those are stored only if the checkpoint is about to be
  // deleted.
  const bool is_worth_storing = diff.has_gained_data || diff.has_changed_files ||
                                (diff.has_gained_settings && record.step == view.head().step) ||
                                publisher_.steps().options().keep_sources;
  if (is_worth_storing && !diff.has_lost_files) return Action::replace;
  pass_over(tracked, diff.has_lost_files ? "it is published, and has since lost some files and gained others"
                                         : "it is published, and has only gained reports since");
  return std::nullopt;
}

void SavePublisher::consider_checkpoint(TrackedSave& tracked, const SaveContext& context) {
  if (const std::optional<std::string> lack = checks_.lacks_model_because(tracked, context)) {
    if (!tracked.is_named) return pass_over(tracked, *lack);
    return refuse(tracked, ErrorClass::bad_checkpoint,
                  fmt::format("is no checkpoint: {}; given a step, it is published all the same", *lack),
                  {Advice::give_step});
  }
  const std::optional<ChainView>& view = history_.view();
  const std::optional<Step> numbered = options_.step ? options_.step : tracked.found.name.step;
  const Step step = numbered.value_or(view ? Step{number_of(view->head().step) + 1} : Step{0});
  // A name like epoch-3 has no step, but publishing it twice must not add two steps.
  if (!numbered && view && !tracked.found.name.doubt.empty() && history_.layout_of(view->head()) &&
      history_.match_step(tracked, view->head().step, true).diff.is_same())
    return mark_stored(tracked, view->head());
  if (const auto record = context.skips_unchanged ? history_.find_live(step) : std::nullopt;
      record && history_.looks_stored(tracked.save, *record))
    return mark_stored(tracked, *record);

  const bool is_asked_to_rewind = tracked.is_named && options_.rewind;
  StepMatch match =
      is_asked_to_rewind ? StepMatch{} : history_.match_step(tracked, step, context.has_original_times);
  if (match.left_behind) return pass_over(tracked, *match.left_behind);
  const std::optional<Action> action = match.record         ? action_for_stored_step(tracked, match, context)
                                       : is_asked_to_rewind ? Action::rewind
                                                            : Action::add;
  if (!action) return;
  if (const auto reason = checks_.unfinished_because(tracked, step, context))
    return refuse_unfinished(tracked, *reason);

  const std::unique_ptr<LocalCheckpoint> local = publisher_.open(tracked.save);
  if (const auto reason = checks_.other_run_because(tracked, local->layout(), step))
    return refuse(tracked, ErrorClass::conflict, *reason, {Advice::same_run});
  const std::optional<Doubt> doubt = checks_.doubt_about(tracked, local->layout(), step, context);
  const bool displaces_whole_step =
      match.record && action != Action::add && history_.note_of(*match.record).counts_as_checkpoint();
  if (displaces_whole_step && (match.diff.has_other_weights || match.diff.has_changed_files)) {
    auto reason = checks_.mixed_because(tracked, match, context);
    if (!reason && doubt) reason = doubt->reason;
    if (reason) return refuse_unfinished(tracked, *reason, {Advice::publish_alone_with_rewind});
  }
  if (doubt && !may_take_in_doubt(tracked, *doubt, context)) return refuse_unfinished(tracked, doubt->reason);
  publish(tracked, *local, numbered, *action, doubt && !displaces_whole_step);
  if (tracked.in_doubt && doubt) {
    notify_once(NoticeKind::assumed,
                fmt::format("step {} is published in doubt, and is no reason to delete anything: {}",
                            number_of(tracked.step), doubt->reason));
  }
  if (!numbered && !tracked.found.name.doubt.empty()) {
    notify_once(NoticeKind::assumed,
                fmt::format("{}, so it became step {}", tracked.found.name.doubt, number_of(tracked.step)),
                {Advice::give_step, Advice::give_step_pattern});
  }
}

void SavePublisher::consider_unnumbered(TrackedSave& tracked, const SaveContext& context) {
  const bool is_final = tracked.found.kind == FoundSave::Kind::final_model;
  const std::optional<RunHistory::StepWithWeights> found =
      history_.find_step_with_weights(tracked, !is_final);
  const bool has_grown = found && is_final && !found->has_all_files &&
                         found->record == history_.view()->head() && history_.note_of(found->record).is_final;
  if (found && !has_grown) {
    if (is_final && !found->record.abandoned) return mark_stored(tracked, found->record);
    return pass_over(
        tracked, fmt::format("it has the weights of {}step {}",
                             found->record.abandoned ? "the abandoned " : "", number_of(found->record.step)));
  }
  const std::string own_store = "publish it to a store of its own";
  if (tracked.found.kind == FoundSave::Kind::unplaced) {
    const std::string& doubt = tracked.found.name.doubt;
    return refuse(tracked, ErrorClass::usage,
                  fmt::format("has weights that the store lacks, and {}; unless it is a step, {}",
                              doubt.empty() ? "its name has no step" : doubt, own_store),
                  {Advice::exclude, Advice::give_step_pattern});
  }
  if (const std::optional<Doubt> open = find_open_file(tracked.save))
    return refuse_unfinished(tracked, open->reason);
  if (const auto reason = checks_.unfinished_because(tracked.save))
    return refuse_unfinished(tracked, *reason);

  const std::optional<ChainView>& view = history_.view();
  const std::optional<Step> highest =
      std::max(context.highest_step, view ? std::optional(view->head().step) : std::nullopt);
  Step step{highest ? number_of(*highest) + 1 : 0};
  // A model with the head's weights is the final one, even if its files' times are older.
  const bool is_older = view && !history_.note_of(view->head()).is_final &&
                        tracked.save.saved_at() < history_.time_of(view->head()) &&
                        !history_.has_weights_of(view->head(), tracked);
  if (found) {
    step = found->record.step;
  } else if (is_older) {
    // It may be the model that the run began with, so it must not become the head.
    if (view->chain().pruned)
      return pass_over(
          tracked, "it is older than the head, and may be a step that was pruned; to keep it, " + own_store);
    for (step = view->head().step; step > Step{0} && history_.find_live(step);)
      step = Step{number_of(step) - 1};
    if (history_.find_live(step))
      return refuse(tracked, ErrorClass::usage,
                    "is older than the head, and no step below that is free; " + own_store);
  }
  const std::unique_ptr<LocalCheckpoint> local = publisher_.open(tracked.save);
  publish(tracked, *local, step, found ? Action::replace : Action::add, false);
  notify_once(NoticeKind::assumed, fmt::format("{} has no step of its own, and is published as step {}",
                                               tracked.found.place.describe(), number_of(step)));
}

void SavePublisher::publish(TrackedSave& tracked, LocalCheckpoint& local, std::optional<Step> step,
                            Action action, bool in_doubt) {
  const StepName& name = tracked.found.name;
  const std::optional<ChainView>& view = history_.view();
  SaveNote note{.saved_at = tracked.save.saved_at(),
                .in_doubt = in_doubt,
                .is_final = !tracked.is_checkpoint(),
                .rewound_at = history_.rewound_at()};
  if (name.step || note.is_final) note.output_folder = folder_id_of(tracked.output_folder());
  if (name.step) note.series = series_id_of(name);
  if (action == Action::rewind && step && view && *step <= view->head().step)
    note.rewound_at = tracked.is_named ? unix_nanoseconds(publisher_.runtime()) : note.saved_at;
  // A new save below the head shows that the trainer went back too, although no step is abandoned yet.
  if (action == Action::add && name.step && step && view && step < view->head().step &&
      note.saved_at > history_.time_of(view->head()))
    note.rewound_at = note.saved_at;
  StepOptions options = options_;
  options.step = step;
  options.rewind = action == Action::rewind;
  options.insert = options_.insert || tracked.may_be_inserted;
  const auto fetched = [&history = history_](const StepRecord& record) {
    return history.contents_if_fetched(record);
  };
  const Published published = publisher_.publish(tracked.found.place, local, options,
                                                 {note, action == Action::replace, true, fetched});
  options_.base.reset();
  mark_stored(tracked, published, in_doubt);
  history_.reload();
}

void SavePublisher::mark_stored(TrackedSave& tracked, const Published& published, bool in_doubt) {
  tracked.state = SaveState::stored;
  tracked.step = published.step;
  tracked.manifest = published.manifest;
  tracked.in_doubt = in_doubt;
  if (on_published_) on_published_(published);
}

void SavePublisher::mark_stored(TrackedSave& tracked, const StepRecord& record) {
  // What the user's own rule has pruned is news only for a checkpoint that is given by itself.
  StepRecord known = record;
  if (!tracked.is_named) known.dropped_files.clear();
  const StepContents* contents = history_.contents_if_fetched(record);
  const Published published = publisher_.steps().as_already_published(
      *history_.view(), known, options_, contents != nullptr ? &contents->manifest : nullptr);
  if (tracked.hashed && tracked.hashed->layout.total_size() == published.size)
    publisher_.remember(tracked.found.place, published);
  options_.base.reset();
  mark_stored(tracked, published, history_.note_of(record).in_doubt);
}

}  // namespace pulsepack
