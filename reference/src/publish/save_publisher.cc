#include "publish/save_publisher.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "publish/same_run.h"
#include "publish/same_tensors.h"
#include "trainers/commit_markers.h"

namespace pulsepack {
namespace {

using SaveState = TrackedSave::State;

void refuse(TrackedSave& tracked, ErrorClass error_class, const std::string& reason) {
  tracked.state = SaveState::refused;
  tracked.refusal.emplace(error_class, fmt::format("{} {}", tracked.found.place.describe(), reason));
}

void refuse_unfinished(TrackedSave& tracked, const std::string& reason) {
  refuse(tracked, ErrorClass::bad_checkpoint, "is not completely saved: " + reason);
}

}  // namespace

void SavePublisher::say_once(const std::string& notice) {
  if (said_.insert(notice).second) notify(publisher_.runtime(), notice);
}

void SavePublisher::pass_over(const std::string& described, const std::string& reason) {
  say_once(fmt::format("passing over {}: {}", described, reason));
}

void SavePublisher::pass_over(TrackedSave& tracked, const std::string& reason) {
  tracked.state = SaveState::passed_over;
  pass_over(tracked.found.place.describe(), reason);
}

void SavePublisher::consider(TrackedSave& tracked, const Surroundings& around) {
  if (tracked.scan_fault) throw Error(*tracked.scan_fault);
  if (tracked.is_checkpoint()) {
    consider_checkpoint(tracked, around);
  } else {
    consider_unnumbered(tracked, around);
  }
}

std::optional<SavePublisher::Way> SavePublisher::way_to_resave(TrackedSave& tracked,
                                                               const Standing& standing) {
  const StepRecord& record = standing.record.value();
  const ChainView& view = *history_.view();
  const std::int64_t saved_at = tracked.save.saved_at();
  const std::uint64_t series = history_.note_of(record).series;
  const bool is_other_series =
      series != series_id_of(tracked.found.name) && (series != 0 || tracked.found.name.is_suffixed);
  if (is_other_series && tracked.found.name.is_suffixed && series != 0) {
    pass_over(tracked, fmt::format("step {} was published from another name", number_of(record.step)));
    return std::nullopt;
  }
  const bool is_like_the_step = !standing.likeness.is_other_kind;
  if (options_.rewind && is_like_the_step) return Way::rewind;
  if (is_like_the_step && !is_other_series && saved_at > history_.time_of(record)) {
    if (saved_at > history_.time_of(view.head())) return Way::rewind;
    // The later steps were saved after it, so they are of its own branch.
    if (!view.chain().is_tagged(record.serial)) return Way::replace;
  }
  refuse(
      tracked, ErrorClass::conflict,
      fmt::format("has other weights than the store's step {}, but nothing shows that the trainer went back; "
                  "to abandon the steps from there on, publish it by itself with --rewind",
                  number_of(record.step)));
  return std::nullopt;
}

std::optional<SavePublisher::Way> SavePublisher::way_to_taken_step(TrackedSave& tracked, Standing& standing,
                                                                   const Surroundings& around) {
  const StepRecord& record = standing.record.value();
  Likeness& likeness = standing.likeness;
  const SaveNote note = history_.note_of(record);
  const ChainView& view = *history_.view();
  if (likeness.is_same()) {
    const std::optional<fs::path> marker = marker_of(tracked, around);
    if (note.in_doubt && marker &&
        !checks_.doubt_about(tracked, tracked.hashed->layout, record.step, around) &&
        !newer_than_marker(tracked.save, marker))
      return Way::replace;
    // Asking to insert a step that has lost files brings those back.
    if (tracked.is_named && options_.insert && !record.dropped_files.empty()) return Way::replace;
    mark_stored(tracked, record);
    return std::nullopt;
  }
  const bool is_what_is_left =
      likeness.is_other_kind || (likeness.has_lost_files && !likeness.has_other_weights);
  if (note.in_doubt && likeness.has_news() && !is_what_is_left) return Way::replace;
  if (note.is_final && !options_.step && !view.chain().is_tagged(record.serial)) return Way::replace;
  const bool has_only_gained =
      !likeness.has_other_weights && !likeness.has_changed_files && !likeness.has_lost_files;
  // The publisher has the conflict's message.
  if (tracked.is_named) return has_only_gained && !options_.step ? Way::replace : Way::add;
  if (likeness.has_other_weights) {
    if (tracked.save.saved_at() < history_.rewound_at() &&
        history_.find_abandoned_twin(tracked, record.step)) {
      pass_over(tracked, "it is from before the run was rewound");
      return std::nullopt;
    }
    if (likeness.has_lost_files || !has_same_tensors(publisher_, tracked.save, view, record))
      return way_to_resave(tracked, standing);
    likeness.has_other_weights = false;
    likeness.has_changed_files = true;
  }
  if (!likeness.has_news() && !likeness.has_other_logs) {
    mark_stored(tracked, record);
    return std::nullopt;
  }
  // Scores and logs come to old checkpoints all the time. They are worth a new record before a deletion.
  const bool is_worth_storing = likeness.has_gained_data || likeness.has_changed_files ||
                                (likeness.has_gained_settings && record.step == view.head().step) ||
                                publisher_.steps().options().keep_sources;
  if (is_worth_storing && !likeness.has_lost_files) return Way::replace;
  pass_over(tracked, likeness.has_lost_files
                         ? "it is published, and has since lost some files and gained others"
                         : "it is published, and has only gained reports since");
  return std::nullopt;
}

void SavePublisher::consider_checkpoint(TrackedSave& tracked, const Surroundings& around) {
  if (const std::optional<std::string> lack = checks_.lack_of_model(tracked, around)) {
    if (!tracked.is_named) return pass_over(tracked, *lack);
    return refuse(tracked, ErrorClass::bad_checkpoint,
                  fmt::format("is no checkpoint: {}; pass --step to publish it all the same", *lack));
  }
  const std::optional<ChainView>& view = history_.view();
  const std::optional<Step> numbered = options_.step ? options_.step : tracked.found.name.step;
  const Step step = numbered.value_or(view ? Step{number_of(view->head().step) + 1} : Step{0});
  // Running a command twice must not make two steps of a name whose number may be meant as one.
  if (!numbered && view && !tracked.found.name.doubt.empty() && history_.layout_of(view->head()) &&
      history_.standing_of(tracked, view->head().step, true).likeness.is_same())
    return mark_stored(tracked, view->head());
  if (const auto record = around.trusts_times ? history_.find_live(step) : std::nullopt;
      record && history_.looks_stored(tracked.save, *record))
    return mark_stored(tracked, *record);

  const bool is_asked_to_rewind = tracked.is_named && options_.rewind;
  Standing standing =
      is_asked_to_rewind ? Standing{} : history_.standing_of(tracked, step, around.times_hold);
  if (standing.kind == Standing::Kind::left_behind) return pass_over(tracked, standing.reason);
  const std::optional<Way> way = standing.record      ? way_to_taken_step(tracked, standing, around)
                                 : is_asked_to_rewind ? Way::rewind
                                                      : Way::add;
  if (!way) return;
  if (const auto reason = checks_.unfinished_because(tracked, step, around))
    return refuse_unfinished(tracked, *reason);

  const std::unique_ptr<LocalCheckpoint> local = publisher_.open(tracked.save);
  if (const auto reason = options_.same_run || options_.step
                              ? std::nullopt
                              : unlike_run_because(history_, tracked, local->layout(), step))
    return refuse(tracked, ErrorClass::conflict, *reason);
  const std::optional<Doubt> doubt = checks_.doubt_about(tracked, local->layout(), step, around);
  const bool displaces_whole_step =
      standing.record && way != Way::add && history_.note_of(*standing.record).counts_as_checkpoint();
  if (displaces_whole_step && (standing.likeness.has_other_weights || standing.likeness.has_changed_files)) {
    auto reason = checks_.mixture_with(tracked, standing, around);
    if (!reason && doubt) reason = doubt->reason;
    if (reason)
      return refuse_unfinished(
          tracked,
          *reason +
              "; if it is whole and the later steps are to be abandoned, publish it by itself with --rewind");
  }
  if (doubt && !may_take_in_doubt(tracked, *doubt, around)) return refuse_unfinished(tracked, doubt->reason);
  publish(tracked, *local, numbered, *way, doubt && !displaces_whole_step);
  if (tracked.in_doubt && doubt) {
    say_once(fmt::format("step {} is published in doubt, and is no reason to delete anything: {}",
                         number_of(tracked.step), doubt->reason));
  }
  if (!numbered && !tracked.found.name.doubt.empty()) {
    say_once(fmt::format("{}, so it became step {}; --step or --step-pattern chooses the number",
                         tracked.found.name.doubt, number_of(tracked.step)));
  }
}

void SavePublisher::consider_unnumbered(TrackedSave& tracked, const Surroundings& around) {
  const bool is_final = tracked.found.kind == FoundSave::Kind::final_model;
  const std::optional<RunHistory::Holder> holder = history_.find_holder(tracked, !is_final);
  const bool has_grown = holder && is_final && !holder->has_all_files &&
                         holder->record == history_.view()->head() &&
                         history_.note_of(holder->record).is_final;
  if (holder && !has_grown) {
    if (is_final && !holder->record.abandoned) return mark_stored(tracked, holder->record);
    return pass_over(tracked, fmt::format("it has the weights of {}step {}",
                                          holder->record.abandoned ? "the abandoned " : "",
                                          number_of(holder->record.step)));
  }
  const std::string ways_out = "publish it to a store of its own";
  if (tracked.found.kind == FoundSave::Kind::unplaced) {
    const std::string& doubt = tracked.found.name.doubt;
    return refuse(tracked, ErrorClass::usage,
                  fmt::format("has weights that the store lacks, and {}; say where the steps are with "
                              "--step-pattern, or {} and leave it out here with --exclude",
                              doubt.empty() ? "its name has no step" : doubt, ways_out));
  }
  if (const std::optional<Doubt> open = open_file_of(tracked.save))
    return refuse_unfinished(tracked, open->reason);
  if (const auto reason = unfinished_because(tracked.save, false, publisher_.input().exclude))
    return refuse_unfinished(tracked, *reason);

  const std::optional<ChainView>& view = history_.view();
  const std::optional<Step> highest =
      std::max(around.highest_step, view ? std::optional(view->head().step) : std::nullopt);
  Step step{highest ? number_of(*highest) + 1 : 0};
  // In a copy, times say nothing, but the last checkpoint's own weights are plainly the final ones.
  const bool is_older = view && !history_.note_of(view->head()).is_final &&
                        tracked.save.saved_at() < history_.time_of(view->head()) &&
                        !history_.has_weights_of(view->head(), tracked);
  if (holder) {
    step = holder->record.step;
  } else if (is_older) {
    // It may be the model that the run began with, so it must not become the head.
    if (view->chain().pruned)
      return pass_over(
          tracked, "it is older than the head, and may be a step that was pruned; to keep it, " + ways_out);
    for (step = view->head().step; step > Step{0} && history_.find_live(step);)
      step = Step{number_of(step) - 1};
    if (history_.find_live(step))
      return refuse(tracked, ErrorClass::usage,
                    "is older than the head, and no step below that is free; " + ways_out);
  }
  const std::unique_ptr<LocalCheckpoint> local = publisher_.open(tracked.save);
  publish(tracked, *local, step, holder ? Way::replace : Way::add, false);
  say_once(fmt::format("{} has no step of its own, and is published as step {}",
                       tracked.found.place.describe(), number_of(step)));
}

void SavePublisher::publish(TrackedSave& tracked, LocalCheckpoint& local, std::optional<Step> step, Way way,
                            bool in_doubt) {
  const StepName& name = tracked.found.name;
  SaveNote note{.saved_at = tracked.save.saved_at(),
                .in_doubt = in_doubt,
                .is_final = !tracked.is_checkpoint(),
                .rewound_at = history_.rewound_at()};
  if (name.step || note.is_final) note.output_folder = folder_id_of(tracked.output_folder());
  if (name.step) note.series = series_id_of(name);
  if (way == Way::rewind && step && history_.view() && *step <= history_.view()->head().step)
    note.rewound_at = tracked.is_named ? unix_nanoseconds(publisher_.runtime()) : note.saved_at;
  // A new save below the head shows that the trainer went back too, although no step is abandoned yet.
  if (const std::optional<ChainView>& view = history_.view(); way == Way::add && name.step && step && view &&
                                                              step < view->head().step &&
                                                              note.saved_at > history_.time_of(view->head()))
    note.rewound_at = note.saved_at;
  StepOptions options = options_;
  options.step = step;
  options.rewind = way == Way::rewind;
  options.insert = options_.insert || tracked.may_be_inserted;
  const Published published =
      publisher_.publish(tracked.found.place, local, options, {note, way == Way::replace, true});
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
  const Published published = publisher_.steps().as_already_published(*history_.view(), known, options_);
  if (tracked.hashed && tracked.hashed->layout.total_size() == published.size)
    publisher_.remember(tracked.found.place, published);
  options_.base.reset();
  mark_stored(tracked, published, history_.note_of(record).in_doubt);
}

}  // namespace pulsepack
