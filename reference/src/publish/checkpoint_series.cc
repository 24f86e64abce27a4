#include "publish/checkpoint_series.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

using std::chrono::milliseconds;

// How long a watcher waits for a save in doubt.
milliseconds longest_wait(const WatchOptions& watch) { return 30 * watch.settle; }

std::optional<fs::path> ready_file_of(const TrackedSave& tracked, const WatchOptions* watch) {
  if (watch == nullptr || watch->ready_file.empty() || !tracked.is_checkpoint()) return std::nullopt;
  return tracked.found.place.path / watch->ready_file;
}

bool has_settled(const TrackedSave& tracked, const WatchOptions& watch) {
  const std::optional<fs::path> ready_file = ready_file_of(tracked, &watch);
  const std::optional<FileStatus> ready = ready_file ? status_of(*ready_file) : std::nullopt;
  // A JSON marker is created empty and then written, so it counts only once it has bytes.
  return tracked.unchanged_for >= watch.settle ||
         (ready && (ready->size != 0 || ready_file->extension() != ".json"));
}

bool is_unpublished(const TrackedSave& tracked) {
  return tracked.state == TrackedSave::State::pending || tracked.state == TrackedSave::State::refused;
}

StoredSource source_of(const TrackedSave& tracked) {
  return {tracked.found.place, tracked.step, tracked.manifest};
}

}  // namespace

CheckpointSeries::CheckpointSeries(FolderPublisher& publisher, RunHistory& history, StepOptions options,
                                   SavePublisher::Callback on_published)
    : publisher_(publisher),
      history_(history),
      saver_(publisher, history_, std::move(options), std::move(on_published)) {}

void CheckpointSeries::begin_pass() {
  publisher_.steps().adopt_store_settings();
  history_.reload();
}

bool CheckpointSeries::is_output_folder(const fs::path& path) {
  if (!is_folder(path)) return false;
  const bool is_step = publisher_.names().read(path).is_labelled;
  return (!is_step && history_.recent_folders().contains(folder_id_of(path))) ||
         pulsepack::is_output_folder(path, publisher_.names(), publisher_.input().exclude);
}

void CheckpointSeries::rescan(TrackedSave& tracked, milliseconds elapsed) {
  TrainerSave now(tracked.found.place, {});
  std::optional<Error> fault;
  try {
    now = TrainerSave::scan(tracked.found.place, publisher_.input());
  } catch (const Error& error) {
    fault = error;
  }
  if (now.files() != tracked.save.files()) {
    tracked.hashed.reset();
    overview_.reset();
  }
  if (now.is_same_but_for_logs(tracked.save) && fault.has_value() == tracked.scan_fault.has_value()) {
    tracked.unchanged_for += elapsed;
  } else {
    tracked.state = TrackedSave::State::pending;
    tracked.unchanged_for = tracked.next_try_at = {};
    tracked.has_failed_removal = false;
  }
  tracked.save = std::move(now);
  tracked.scan_fault = std::move(fault);
}

TrackedSave& CheckpointSeries::add_checkpoint(const fs::path& path, StepName name) {
  TrackedSave& tracked = saves_.emplace_back();
  tracked.found = {FoundSave::Kind::checkpoint, {path}, std::move(name)};
  rescan(tracked, {});
  return tracked;
}

void CheckpointSeries::scan_folder(const fs::path& folder, milliseconds elapsed) {
  OutputFolder listing = list_output_folder(folder, publisher_.names(), publisher_.input().exclude);
  for (const std::string& name : listing.excluded) {
    publisher_.input_use().note_excluded(name);
    if (path_matches(publisher_.steps().given_options().input.exclude, name)) continue;
    for (const std::string& glob : publisher_.input().exclude) {
      if (path_matches({&glob, 1}, name))
        saver_.pass_over(quote((folder / name).native()), "the store remembers an exclusion for it",
                         {{Advice::include, quote(glob)}});
    }
  }
  for (const auto& [path, reason] : listing.passed_over) saver_.pass_over(quote(path.native()), reason);
  std::map<fs::path, milliseconds> temporary_for;
  for (const fs::path& path : listing.temporary) temporary_for[path] = temporary_for_[path] + elapsed;
  temporary_for_ = std::move(temporary_for);
  if (publisher_.steps().options().keep_sources) finish_removals(folder, publisher_.runtime());

  std::map<std::string, std::list<TrackedSave>::iterator> before;
  for (auto tracked = saves_.begin(); tracked != saves_.end(); ++tracked) {
    if (tracked->listed_in == folder) before.emplace(tracked->found.place.describe(), tracked);
  }
  for (FoundSave& found : listing.saves) {
    const auto known = before.extract(found.place.describe());
    TrackedSave& tracked = known ? *known.mapped() : saves_.emplace_back();
    tracked.found = std::move(found);
    tracked.listed_in = folder;
    rescan(tracked, known ? elapsed : milliseconds{});
  }
  for (const auto& [described, gone] : before) {
    if (is_unpublished(*gone) && gone->is_checkpoint() && gone->save.has_model() &&
        !status_of(gone->found.place.path))
      saver_.notify_once(NoticeKind::left_out,
                         fmt::format("{} was deleted before it could be published", described));
    saves_.erase(gone);
  }
}

const CheckpointSeries::Overview& CheckpointSeries::overview() {
  if (overview_) return *overview_;
  Overview& overview = overview_.emplace(Overview{});
  for (TrackedSave& tracked : saves_) {
    if (!tracked.found.name.step) continue;
    overview.by_step.emplace(*tracked.found.name.step, &tracked);
    if (!tracked.save.has_model()) continue;
    overview.latest_saved_at = std::max(overview.latest_saved_at, tracked.save.saved_at());
    overview.has_known_weights = overview.has_known_weights || tracked.save.has(FileRole::weights);
  }
  return overview;
}

// False for a copy that has lost its files' times. There the head's checkpoint is unchanged, and yet newer
// than the time in its manifest.
bool CheckpointSeries::has_original_times() {
  if (!history_.view()) return true;
  const StepRecord& head = history_.view()->head();
  const std::int64_t saved_at = history_.note_of(head).saved_at;
  for (auto [found, end] = overview().by_step.equal_range(head.step); found != end; ++found) {
    TrackedSave& tracked = *found->second;
    if (saved_at == 0 || tracked.save.saved_at() <= saved_at) continue;
    try {
      const SaveDiff diff = history_.match_step(tracked, head.step, true).diff;
      return diff.has_other_weights || diff.has_gained_data;
    } catch (const Error& error) {
      if (!blames_one_save(error)) throw;
    }
  }
  return true;
}

SaveContext CheckpointSeries::context_of(const TrackedSave& tracked, const WatchOptions* watch,
                                         bool is_last) {
  const Overview& all = overview();
  SaveContext context{.has_later_save = all.latest_saved_at > tracked.save.saved_at(),
                      .has_known_weights = all.has_known_weights,
                      .ready_file = ready_file_of(tracked, watch)};
  // Only a save without a step needs to know.
  for (auto other = all.by_step.rbegin();
       !tracked.is_checkpoint() && other != all.by_step.rend() && !context.highest_step; ++other) {
    if (other->second->save.has_model() && other->second->state != TrackedSave::State::passed_over)
      context.highest_step = other->first;
  }
  if (watch != nullptr && !is_last)
    context.has_waited =
        tracked.unchanged_for >= (context.has_later_save ? watch->settle : longest_wait(*watch));
  context.skips_unchanged = watch != nullptr;
  return context;
}

void CheckpointSeries::consider(TrackedSave& tracked, const WatchOptions* watch, bool is_last) {
  constexpr int kMostRaces = 5;
  for (int races = 0;; ++races) {
    try {
      const fs::path folder = tracked.output_folder();
      if (!tracked.is_named && tracked.found.name.step && tracked.save.has_model() &&
          !folders_of_this_run_.contains(folder) && saver_.checks().check_same_run(saves_, folder))
        folders_of_this_run_.insert(folder);
      SaveContext context = context_of(tracked, watch, is_last);
      context.has_original_times = tracked.is_named || has_original_times();
      saver_.consider(tracked, context);
      return;
    } catch (const Error& error) {
      // Another writer may have pruned or added a step since the chain was read.
      const bool may_be_race =
          error.allows(Recovery::reload) && !(tracked.is_named && error.origin() != ErrorOrigin::store);
      if (may_be_race && races < kMostRaces && history_.reload()) continue;
      if (tracked.is_named || tracked.state == TrackedSave::State::stored) throw;
      if (!status_of(tracked.found.place.path)) {
        saver_.pass_over(tracked.found.place.describe(), "it was deleted meanwhile");
        tracked.state = TrackedSave::State::passed_over;
        return;
      }
      if (!blames_one_save(error)) throw;
      tracked.state = TrackedSave::State::refused;
      tracked.refusal = error.with_message(tracked.found.place.describe() + ": " + error.what());
      return;
    }
  }
}

// A pass over a folder that was published before compares each save with its step.
void CheckpointSeries::read_ahead(Saves::const_iterator from) {
  std::vector<Step> steps;
  for (; from != saves_.end() && steps.size() < RunHistory::kMostStepsAhead; ++from) {
    if (from->state != TrackedSave::State::pending || !from->found.name.step) break;
    steps.push_back(*from->found.name.step);
  }
  history_.read_ahead(steps);
}

void CheckpointSeries::publish_pass(const WatchOptions* watch, bool is_last) {
  overview_.reset();
  uses_ = {};
  remover_.emplace(publisher_.steps().chain(), publisher_.steps().workers());
  saver_.checks().forget_folders();
  // Saves without a step go last. Checkpoints among them keep their order, and the others go by time.
  saves_.sort([](const TrackedSave& one, const TrackedSave& other) {
    const auto order = [](const TrackedSave& tracked) {
      return std::tuple(!tracked.found.name.step, tracked.found.name.step,
                        tracked.is_checkpoint() ? 0 : tracked.save.saved_at());
    };
    return order(one) < order(other);
  });
  bool is_chain_fresh = watch == nullptr;
  stored_.clear();
  for (TrackedSave& tracked : saves_) {
    if (tracked.state == TrackedSave::State::stored) stored_.push_back(&tracked);
  }
  for (auto at = saves_.begin(); at != saves_.end(); ++at) {
    TrackedSave& tracked = *at;
    if (!is_unpublished(tracked)) continue;
    // It may have changed while the steps before it were published.
    rescan(tracked, {});
    if (watch != nullptr && !has_settled(tracked, *watch) && !is_last) {
      // Steps are cheapest in order, so one that is being written holds back the later ones for a while.
      if (tracked.save.has_model() && (tracked.holds_back_for += watch->interval) < longest_wait(*watch))
        break;
      continue;
    }
    // The trainer writes over last.ckpt until the run ends.
    if (!is_last &&
        (tracked.unchanged_for < tracked.next_try_at || tracked.found.kind == FoundSave::Kind::last))
      continue;
    if (!std::exchange(is_chain_fresh, true)) begin_pass();
    read_ahead(at);
    consider(tracked, watch, is_last);
    if (tracked.state == TrackedSave::State::refused && !is_last) {
      const std::optional<Step> step = tracked.found.name.step;
      const std::string for_step = step ? fmt::format(" for step {}", number_of(*step)) : "";
      saver_.notify_once(NoticeKind::waiting, fmt::format("waiting{}: {}", for_step, tracked.refusal->what()),
                         tracked.refusal->hints());
      tracked.next_try_at = tracked.unchanged_for + std::min(tracked.unchanged_for / 4, longest_wait(*watch));
    }
    if (tracked.state != TrackedSave::State::stored) continue;
    tracked.holds_back_for = {};
    stored_.push_back(&tracked);
    const auto next = std::next(at);
    // Delete checkpoints before pruning, because a pruned step can no longer be read back.
    remove_old_sources(watch, next != saves_.end() && is_unpublished(*next) && next->is_checkpoint() &&
                                  (is_last || has_settled(*next, *watch)));
    publisher_.steps().prune_if_due();
    if (publisher_.steps().options().prune && &tracked != &saves_.back()) history_.reload();
  }
  for (const auto& [path, age] : temporary_for_) {
    if (is_last || age >= longest_wait(*watch))
      saver_.pass_over(quote(path.native()), "its name is a temporary one");
  }
}

void CheckpointSeries::remove_old_sources(const WatchOptions* watch, bool more_may_follow) {
  const std::optional<std::uint64_t> keep = publisher_.steps().options().keep_sources;
  if (!keep || stored_.size() <= *keep) return;
  std::erase_if(stored_, [&](const TrackedSave* tracked) {
    if (tracked->state != TrackedSave::State::stored || !tracked->is_checkpoint() || tracked->in_doubt ||
        tracked->is_kept)
      return true;
    const std::optional<StepRecord> record = history_.find_live(tracked->step);
    return !record || record->manifest.sha256 != tracked->manifest;
  });
  if (stored_.size() <= *keep) return;
  // Keep the newest by time and the newest by step. The two differ after a restart, and in a copy.
  using Age = std::tuple<std::int64_t, std::int64_t, Step>;
  std::multimap<Age, const TrackedSave*, std::greater<>> by_time;
  for (const TrackedSave* it : stored_)
    by_time.emplace(Age{it->save.begun_at(), it->save.saved_at(), it->step}, it);
  std::set<const TrackedSave*> newest;
  for (auto it = by_time.begin(); newest.size() < *keep; ++it) newest.insert(it->second);
  // Oldest first, so that each can serve to read the next one back.
  std::ranges::stable_sort(stored_, {}, &TrackedSave::step);
  const std::size_t old_count = stored_.size() - *keep;
  std::set<const TrackedSave*> failed;
  for (std::size_t i = 0; i < old_count; ++i) {
    TrackedSave& tracked = *stored_[i];
    if (newest.contains(&tracked)) continue;
    const bool has_next =
        i + 1 < (more_may_follow ? stored_.size() : old_count) && !stored_[i + 1]->has_failed_removal;
    if (!tracked.has_failed_removal) try_to_remove(tracked, has_next ? stored_[i + 1] : nullptr, watch);
    if (tracked.has_failed_removal) failed.insert(&tracked);
  }
  std::erase_if(stored_, [&](const TrackedSave* tracked) { return failed.contains(tracked); });
}

void CheckpointSeries::try_to_remove(TrackedSave& tracked, const TrackedSave* next,
                                     const WatchOptions* watch) {
  const auto keep = [&](std::string_view reason, const Hints& hints = {}) {
    saver_.notify_once(NoticeKind::left_behind,
                       fmt::format("{} stays on the disk: {}", tracked.found.place.describe(), reason),
                       hints);
  };
  const auto needed_because = [&]() -> std::optional<std::string> {
    for (const fs::path& part : tracked.found.place.parts()) {
      if (auto reason = uses_.needed_because(part, tracked.output_folder())) return reason;
    }
    return std::nullopt;
  };
  if (const std::optional<std::string> reason = needed_because()) return keep(*reason);
  if (!saver_.checks().is_known_finished(tracked, context_of(tracked, watch, true)))
    return keep("nothing shows yet that the trainer has finished it");
  try {
    remover_->remove(source_of(tracked), next != nullptr ? std::optional(source_of(*next)) : std::nullopt,
                     needed_because);
    tracked.state = TrackedSave::State::removed;
  } catch (const Error& error) {
    throw_if_cancelled(publisher_.runtime());
    // Reading it back again would fail again, unless it changes.
    tracked.has_failed_removal = true;
    keep(error.what(), error.hints());
  }
}

bool CheckpointSeries::has_unsettled(const WatchOptions& watch) const {
  return std::ranges::any_of(saves_, [&](const TrackedSave& tracked) {
    return is_unpublished(tracked) && tracked.save.has_model() && !has_settled(tracked, watch);
  });
}

void CheckpointSeries::throw_refusals() {
  const TrackedSave* first = nullptr;
  for (const TrackedSave& tracked : saves_) {
    if (tracked.state != TrackedSave::State::refused) continue;
    if (first == nullptr) {
      first = &tracked;
    } else {
      saver_.notify_once(NoticeKind::left_out, fmt::format("not published: {}", tracked.refusal->what()),
                         tracked.refusal->hints());
    }
  }
  if (first != nullptr) throw Error(*first->refusal);
}

}  // namespace pulsepack
