#include "publish/run_history.h"

#include <algorithm>

#include "base/fail.h"
#include "pipeline/item_differences.h"

namespace pulsepack {
namespace {

constexpr std::int64_t kSecond = 1'000'000'000;

}  // namespace

RunHistory::RunHistory(FolderPublisher& publisher)
    : publisher_(publisher), view_(publisher.steps().load_chain()) {}

std::optional<StepRecord> RunHistory::find_abandoned(Step step) const {
  return view_->search([&](const StepRecord& record) { return record.abandoned && record.step == step; },
                       [&](const ChainPageRef& page) {
                         return page.bounds.lowest_step <= step && step <= page.bounds.highest_step;
                       });
}

bool RunHistory::is_pruned(Step step) const {
  const std::optional<StepRange>& pruned = view_->chain().pruned;
  return pruned && pruned->lowest <= step && step <= pruned->highest;
}

bool RunHistory::knows(Step step) const {
  return view_ && (step <= view_->head().step || is_pruned(step) || find_abandoned(step));
}

std::int64_t RunHistory::time_of(const StepRecord& record) const {
  if (!times_.contains(record.serial)) {
    const std::int64_t seconds = fetch_manifest(view_->store(), view_->identity().run, record).published_at;
    times_[record.serial] = (std::clamp<std::int64_t>(seconds, 0, INT64_MAX / kSecond - 1) + 1) * kSecond;
  }
  return times_[record.serial];
}

// Whether the trainer went back and saved this after the head was published. In a copied folder the later
// steps are new too, so that does not count.
bool RunHistory::is_latest_save(Step step, const Saves& saves) const {
  const std::int64_t head_time = time_of(view_->head());
  return saves.at(step)->saved_at() > head_time &&
         std::all_of(saves.upper_bound(step), saves.end(),
                     [&](const auto& later) { return later.second->saved_at() <= head_time; });
}

bool RunHistory::needs_look(Step step, const Saves& saves) const {
  if (!view_ || step >= view_->head().step) return true;
  const std::optional<StepRecord> record = view_->find_at_most(step);
  const std::int64_t saved_at = saves.at(step)->saved_at();
  return !record || record->step != step || saved_at > time_of(view_->head()) ||
         saved_at > std::prev(saves.end())->second->saved_at();
}

RunHistory::Likeness RunHistory::compare(const StepRecord& record, const TrainerSave& save) {
  LocalCheckpoint local(save.path(), publisher_.input());
  publisher_.input_use().note(local);
  const StepContents contents = fetch_contents(view_->store(), view_->identity().run, record);
  const std::vector<ItemDigest> items = hash_items(local, publisher_.steps().workers());
  if (digests_of(local.layout(), items) == contents.manifest.digests) return Likeness::same;
  // Trainers add reports to old checkpoints and delete their optimizer state. Neither is a new save.
  const bool is_thinned_out =
      std::ranges::all_of(item_differences(contents, record, local.layout(), items), [&](const auto& found) {
        return found.kind == ItemDifference::Kind::pruned ||
               (found.kind == ItemDifference::Kind::only_in_step && !local.layout().find_file(found.file)) ||
               (found.kind == ItemDifference::Kind::only_in_checkpoint && is_report_name(found.file));
      });
  return is_thinned_out ? Likeness::thinned_out : Likeness::other;
}

// Trainers leave the later checkpoints in place when they go back.
bool RunHistory::is_left_from_rewind(Step step, const Saves& saves) {
  const StepRecord& head = view_->head();
  const std::optional<StepRange>& pruned = view_->chain().pruned;
  StepRecord rewind = head;  // the first step after the latest rewind
  const bool keeps_abandoned = view_
                                   ->search([&](const StepRecord& record) {
                                     if (!record.abandoned) rewind = record;
                                     return record.abandoned;
                                   })
                                   .has_value();
  if (!keeps_abandoned && !(pruned && pruned->highest > head.step)) return false;
  const std::int64_t rewound_at = time_of(keeps_abandoned ? rewind : head);
  if (saves.at(step)->saved_at() > rewound_at) return false;

  // A trainer saves in rising order, so what follows an old save and came before the rewind is old too.
  const auto head_save = saves.find(head.step);
  for (auto save = saves.upper_bound(head.step); save != saves.upper_bound(step); ++save) {
    const std::int64_t saved_at = save->second->saved_at();
    if (saved_at > rewound_at) continue;
    if (head_save != saves.end() && saved_at < head_save->second->saved_at()) return true;
    const std::optional<StepRecord> abandoned = find_abandoned(save->first);
    const bool was_pruned = is_pruned(save->first) && saved_at < rewound_at - kSecond;
    if (abandoned ? compare(*abandoned, *save->second) != Likeness::other : was_pruned) return true;
  }
  return false;
}

Standing RunHistory::standing_of_old(Step step, const Saves& saves, bool seen_saved) {
  using Kind = Standing::Kind;
  const std::uint64_t head = number_of(view_->head().step);
  const bool went_back = number_of(step) < head && (seen_saved || is_latest_save(step, saves));
  Standing diverged{Kind::diverged,
                    fmt::format("the store is at step {} and does not have this content as step {}; pass "
                                "--rewind to abandon the steps from {} on",
                                head, number_of(step), number_of(step))};
  if (const auto record = view_->find_at_most(step); record && record->step == step) {
    const Likeness likeness = compare(*record, *saves.at(step));
    if (likeness == Likeness::same) return {went_back ? Kind::repeated : Kind::stored, {}, record};
    if (likeness == Likeness::other) return diverged;
    return {Kind::left_behind, "it is published, and has only lost files or gained reports since"};
  }
  if (went_back && seen_saved) return diverged;
  const bool was_abandoned = find_abandoned(step).has_value();
  if (!was_abandoned && !is_pruned(step))
    return {Kind::missed,
            fmt::format("the store is at step {} and never had step {}", head, number_of(step))};
  return {Kind::left_behind,
          fmt::format("step {} was {}", number_of(step), was_abandoned ? "abandoned" : "pruned")};
}

Standing RunHistory::standing_of(Step step, const Saves& saves, bool seen_saved) {
  if (view_ && step <= view_->head().step) return standing_of_old(step, saves, seen_saved);
  if (!view_ || seen_saved || !is_left_from_rewind(step, saves)) return {Standing::Kind::is_new};
  return {Standing::Kind::left_behind,
          "it is from before the run was rewound; to bring it back, publish it by itself"};
}

}  // namespace pulsepack
