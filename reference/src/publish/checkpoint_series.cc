#include "publish/checkpoint_series.h"

#include <algorithm>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "publish/same_run.h"
#include "publish/source_removal.h"
#include "trainers/folder_kind.h"

namespace pulsepack {
namespace {

using std::chrono::milliseconds;

// How long a watcher waits for a save that may be whole, but does not look it.
milliseconds patience_of(const WatchOptions& watch) { return 30 * watch.settle; }

std::optional<fs::path> ready_file_of(const TrackedSave& tracked, const WatchOptions* watch) {
  if (watch == nullptr || watch->ready_file.empty() || !tracked.is_checkpoint()) return std::nullopt;
  return tracked.found.place.path / watch->ready_file;
}

bool has_settled(const TrackedSave& tracked, const WatchOptions& watch) {
  const std::optional<fs::path> ready_file = ready_file_of(tracked, &watch);
  const std::optional<FileStatus> ready = ready_file ? status_of(*ready_file) : std::nullopt;
  // A file is created empty, and then written.
  return tracked.unchanged_for >= watch.settle ||
         (ready && (ready->size != 0 || ready_file->extension() != ".json"));
}

bool is_open(const TrackedSave& tracked) {
  return tracked.state == TrackedSave::State::pending || tracked.state == TrackedSave::State::refused;
}

}  // namespace

CheckpointSeries::CheckpointSeries(FolderPublisher& publisher, StepOptions options,
                                   SavePublisher::Callback on_published)
    : publisher_(publisher),
      history_(publisher),
      saver_(publisher, history_, std::move(options), std::move(on_published)) {}

void CheckpointSeries::begin_pass() {
  publisher_.steps().adopt_store_settings();
  history_.reload();
}

bool CheckpointSeries::is_output_folder(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return false;
  const bool is_step = publisher_.names().read(path).is_labelled;
  return (!is_step && history_.recent_folders().contains(folder_id_of(path))) ||
         pulsepack::is_output_folder(path, publisher_.names(), publisher_.input().exclude);
}

void CheckpointSeries::look_again(TrackedSave& tracked, milliseconds elapsed) {
  TrainerSave now(tracked.found.place, {});
  std::optional<Error> fault;
  try {
    now = TrainerSave::scan(tracked.found.place, publisher_.input());
  } catch (const Error& error) {
    fault = error;
  }
  if (now.files() != tracked.save.files()) tracked.hashed.reset();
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
  look_again(tracked, {});
  return tracked;
}

void CheckpointSeries::look_at(const fs::path& folder, milliseconds elapsed) {
  OutputFolder listing = list_output_folder(folder, publisher_.names(), publisher_.input().exclude);
  for (const std::string& name : listing.excluded) {
    publisher_.input_use().note_excluded(name);
    if (!path_matches(publisher_.steps().given_options().input.exclude, name))
      saver_.pass_over(quote((folder / name).native()),
                       "the store remembers an --exclude for it; --include takes that back");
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
    look_again(tracked, known ? elapsed : milliseconds{});
  }
  for (const auto& [described, gone] : before) {
    if (is_open(*gone) && gone->is_checkpoint() && gone->save.has_model() &&
        !status_of(gone->found.place.path))
      saver_.say_once(fmt::format("{} was deleted before it could be published", described));
    saves_.erase(gone);
  }
}

// In a copy that lost its times, the head's own weights look newer than they are.
bool CheckpointSeries::times_hold() {
  if (!history_.view()) return true;
  const StepRecord& head = history_.view()->head();
  const std::int64_t saved_at = history_.note_of(head).saved_at;
  for (TrackedSave& tracked : saves_) {
    if (tracked.found.name.step != head.step || saved_at == 0 || tracked.save.saved_at() <= saved_at)
      continue;
    try {
      const Likeness likeness = history_.standing_of(tracked, head.step, true).likeness;
      return likeness.has_other_weights || likeness.has_gained_data;
    } catch (const Error& error) {
      if (!blames_one_save(error)) throw;
    }
  }
  return true;
}

Surroundings CheckpointSeries::surroundings_of(const TrackedSave& tracked, const WatchOptions* watch,
                                               bool is_last) {
  Surroundings around{.ready_file = ready_file_of(tracked, watch)};
  for (const TrackedSave& other : saves_) {
    if (!other.found.name.step || !other.save.has_model()) continue;
    around.has_later_save = around.has_later_save || other.save.saved_at() > tracked.save.saved_at();
    around.has_known_weights = around.has_known_weights || other.save.has(FileRole::weights);
    if (other.state != TrackedSave::State::passed_over)
      around.highest_step = std::max(around.highest_step, other.found.name.step);
  }
  if (watch != nullptr && !is_last)
    around.has_waited =
        tracked.unchanged_for >= (around.has_later_save ? watch->settle : patience_of(*watch));
  around.trusts_times = watch != nullptr;
  return around;
}

void CheckpointSeries::consider(TrackedSave& tracked, const WatchOptions* watch, bool is_last) {
  constexpr int kMostRaces = 5;
  for (int races = 0;; ++races) {
    try {
      const fs::path folder = tracked.output_folder();
      if (!tracked.is_named && tracked.found.name.step && tracked.save.has_model() &&
          !folders_of_this_run_.contains(folder) &&
          check_same_run(history_, saves_, folder, saver_.options()))
        folders_of_this_run_.insert(folder);
      Surroundings around = surroundings_of(tracked, watch, is_last);
      around.times_hold = tracked.is_named || times_hold();
      saver_.consider(tracked, around);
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
      tracked.refusal.emplace(error.error_class(),
                              fmt::format("{}: {}", tracked.found.place.describe(), error.what()),
                              error.object(), error.cause());
      return;
    }
  }
}

void CheckpointSeries::publish_pass(const WatchOptions* watch, bool is_last) {
  uses_ = {};
  // What has no step keeps its order, after the rest.
  saves_.sort([](const TrackedSave& one, const TrackedSave& other) {
    const auto order = [](const TrackedSave& tracked) {
      return std::tuple(!tracked.found.name.step, tracked.found.name.step,
                        tracked.is_checkpoint() ? 0 : tracked.save.saved_at());
    };
    return order(one) < order(other);
  });
  bool is_chain_fresh = watch == nullptr;
  for (TrackedSave& tracked : saves_) {
    if (!is_open(tracked)) continue;
    // The steps before it may have taken long.
    look_again(tracked, {});
    if (watch != nullptr && !has_settled(tracked, *watch) && !is_last) {
      // Steps are cheapest in order, so one that is being written holds back the later ones for a while.
      if (tracked.save.has_model() && (tracked.holds_back_for += watch->interval) < patience_of(*watch))
        break;
      continue;
    }
    // The trainer writes over last.ckpt until the run ends.
    if (!is_last &&
        (tracked.unchanged_for < tracked.next_try_at || tracked.found.kind == FoundSave::Kind::last))
      continue;
    if (!std::exchange(is_chain_fresh, true)) begin_pass();
    consider(tracked, watch, is_last);
    if (tracked.state == TrackedSave::State::refused && !is_last) {
      const std::optional<Step> step = tracked.found.name.step;
      saver_.say_once(fmt::format("waiting{}: {}", step ? fmt::format(" for step {}", number_of(*step)) : "",
                                  tracked.refusal->what()));
      tracked.next_try_at = tracked.unchanged_for + std::min(tracked.unchanged_for / 4, patience_of(*watch));
    }
    if (tracked.state != TrackedSave::State::stored) continue;
    tracked.holds_back_for = {};
    // Sources go first, because a step that is pruned can no longer be read back.
    free_sources(watch);
    publisher_.steps().prune_if_due();
    if (publisher_.steps().options().prune && &tracked != &saves_.back()) history_.reload();
  }
  for (const auto& [path, age] : temporary_for_) {
    if (is_last || age >= patience_of(*watch))
      saver_.pass_over(quote(path.native()), "its name is a temporary one");
  }
}

void CheckpointSeries::free_sources(const WatchOptions* watch) {
  const std::optional<std::uint64_t> keep = publisher_.steps().options().keep_sources;
  if (!keep) return;
  std::vector<TrackedSave*> whole;
  for (TrackedSave& tracked : saves_) {
    if (tracked.state != TrackedSave::State::stored || !tracked.is_checkpoint() || tracked.in_doubt ||
        tracked.is_kept)
      continue;
    const std::optional<StepRecord> record = history_.find_live(tracked.step);
    if (record && record->manifest.sha256 == tracked.manifest) whole.push_back(&tracked);
  }
  if (whole.size() <= *keep) return;
  // The two orders differ after a restart, and in a copy. The newest by either stay.
  std::ranges::sort(whole, std::greater(), [](const TrackedSave* it) {
    return std::tuple(it->save.begun_at(), it->save.saved_at(), it->step);
  });
  std::vector<TrackedSave*> older(whole.begin() + static_cast<std::ptrdiff_t>(*keep), whole.end());
  std::ranges::sort(whole, std::greater(), &TrackedSave::step);
  for (TrackedSave* tracked : std::span(whole).subspan(*keep)) {
    if (std::ranges::find(older, tracked) == older.end() || tracked->has_failed_removal) continue;
    std::optional<std::string> need;
    for (const fs::path& part : tracked->found.place.parts()) {
      if (!need) need = uses_.need_of(part, tracked->output_folder());
    }
    if (!need && !saver_.checks().is_known_finished(*tracked, surroundings_of(*tracked, watch, true)))
      need = "nothing shows yet that the trainer has finished it";
    if (!need) {
      need = remove_source(tracked->found.place, tracked->manifest, publisher_.steps().chain(),
                           publisher_.steps().workers());
      // Reading it back again would fail again, unless it changes.
      tracked->has_failed_removal = true;
    }
    if (!need) tracked->state = TrackedSave::State::removed;
    if (need)
      saver_.say_once(fmt::format("{} stays on the disk: {}", tracked->found.place.describe(), *need));
  }
}

bool CheckpointSeries::has_unsettled(const WatchOptions& watch) const {
  return std::ranges::any_of(saves_, [&](const TrackedSave& tracked) {
    return is_open(tracked) && tracked.save.has_model() && !has_settled(tracked, watch);
  });
}

void CheckpointSeries::throw_refusals() {
  const TrackedSave* first = nullptr;
  for (const TrackedSave& tracked : saves_) {
    if (tracked.state != TrackedSave::State::refused) continue;
    if (first != nullptr) saver_.say_once(fmt::format("not published: {}", tracked.refusal->what()));
    if (first == nullptr) first = &tracked;
  }
  if (first != nullptr) throw Error(*first->refusal);
}

}  // namespace pulsepack
