#include "publish/running_pruner.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "prune/policy.h"
#include "prune/retention.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

// Pruning at this interval keeps at most an eighth more steps than each rule asks for.
std::uint64_t publishes_between_passes(const Retention& retention) {
  std::uint64_t shortest = 128;
  if (retention.keep_steps != 0) shortest = std::min(shortest, retention.keep_steps);
  for (const FileRetention& rule : retention.files) shortest = std::min(shortest, rule.keep_steps);
  return std::max<std::uint64_t>(shortest / 8, 1);
}

// How many extra steps to keep. It is enough to reach the next anchor even if one fails, so that no bridging
// delta is needed.
std::uint64_t slack_for(std::uint64_t anchor_every) {
  return anchor_every == 0 ? 50 : 2 * std::min<std::uint64_t>(anchor_every, 100);
}

// With anchors by cost, about one anchor lies among the last steps that the policy keeps.
std::uint64_t anchor_interval_for(const Retention& retention) {
  return std::clamp<std::uint64_t>(retention.keep_steps, 50, UINT32_MAX);
}

}  // namespace

RunningPruner::RunningPruner(const PublisherOptions& options, const Runtime& runtime)
    : options_(options), runtime_(runtime) {
  if (options.retention) check_retention(*options.retention);
}

void RunningPruner::choose_policy(const ChainView* view) {
  if (!options_.prune) return;
  const std::optional<Retention> stored = view != nullptr ? view->chain().retention : std::nullopt;
  if (lacks_rules_ && !stored) return;
  policy_ = options_.retention ? with_milestones(*options_.retention, stored) : policy_without_rules(view);
  is_stored_ = policy_ == stored;
  lacks_rules_ = !policy_;
  if (lacks_rules_) {
    notify(runtime_, NoticeKind::unused,
           "nothing is pruned: the store was pruned or recovered before, and has no policy",
           {Advice::give_retention});
  }
}

std::uint64_t RunningPruner::most_steps_between_anchors() const {
  return policy_ && drops_steps(*policy_) && policy_->keep_every != 1 ? anchor_interval_for(*policy_)
                                                                      : UINT64_MAX;
}

void RunningPruner::note_published(Serial serial) {
  if (policy_ && (!is_stored_ || serial % publishes_between_passes(*policy_) == 0)) is_due_ = true;
}

void RunningPruner::note_idle(const ChainView& view) {
  if (!options_.retention) return;
  choose_policy(&view);
  if (policy_ && !is_stored_) is_due_ = true;
}

void RunningPruner::prune_if_due(ChainWriter& writer, Workers& workers) {
  if (!std::exchange(is_due_, false)) return;
  try {
    writer.reader().with_chain([&](const ChainView& view) { prune(view, writer, workers); });
  } catch (const Error& error) {
    notify(runtime_, NoticeKind::retry,
           fmt::format("the step is published, but pruning failed, so a later publish will try again: {}",
                       error.what()),
           error.hints());
  }
}

void RunningPruner::prune(const ChainView& view, ChainWriter& writer, Workers& workers) {
  // Another writer may have stored a policy since the step was published.
  choose_policy(&view);
  if (!policy_) return;
  const PruneRules rules{
      .retention = *policy_,
      .slack = options_.anchor_every ? slack_for(*options_.anchor_every) : 2 * anchor_interval_for(*policy_),
      .drops_final_models = options_.retention && options_.retention->drop_milestones,
      .memory = &memory_};
  if (!is_stored_) report_idle_file_rules(view, rules.retention, runtime_);
  const Pruned pruned = apply_retention(view, &writer, rules, options_.encoding, workers);
  if (const std::optional<Retention>& old = view.chain().retention; old && !is_stored_) {
    notify(runtime_, NoticeKind::changed,
           fmt::format("the store's policy now keeps {}; before, it kept {}",
                       describe_policy(rules.retention), describe_policy(*old)));
  }
  const std::string dropped = describe_deletions(pruned);
  if (dropped.empty()) return;
  if (options_.on_pruned) return options_.on_pruned(pruned);
  notify(runtime_, NoticeKind::deleted, dropped);
}

}  // namespace pulsepack
