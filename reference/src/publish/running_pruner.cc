#include "publish/running_pruner.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "prune/retention.h"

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

}  // namespace

RunningPruner::RunningPruner(const PublisherOptions& options) : options_(options) {
  if (options.retention) check_retention(*options.retention);
}

void RunningPruner::note_published(const Chain* before, Serial serial) {
  if (!options_.prune) return;
  const std::optional<Retention> stored = before != nullptr ? before->retention : std::nullopt;
  const Retention retention = options_.retention.value_or(stored.value_or(default_retention()));
  if (stored != retention || serial % publishes_between_passes(retention) == 0) due_ = retention;
}

void RunningPruner::prune_if_due(ChainWriter& writer, Workers& workers) {
  if (!due_) return;
  const PruneRules rules{*std::exchange(due_, std::nullopt), slack_for(options_.anchor_every)};
  try {
    writer.reader().with_chain([&](const ChainView& view) {
      if (view.chain().retention != rules.retention)
        report_idle_file_rules(view, rules.retention, workers.runtime());
      apply_retention(view, &writer, rules, options_.encoding, workers);
    });
  } catch (const Error& error) {
    notify(workers.runtime(),
           fmt::format("the step is published, but pruning failed: {}; a later publish will try again",
                       error.what()));
  }
}

}  // namespace pulsepack
