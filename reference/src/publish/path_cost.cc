#include "publish/path_cost.h"

#include <algorithm>

namespace pulsepack {
namespace {

std::uint64_t steps_since_anchor(const ChainView& view, const StepRecord& record, std::uint64_t most) {
  std::uint64_t steps = 0;
  for (StepRecord at = record; steps < most && !at.has_anchor(); ++steps)
    at = view.base_of(std::ranges::max(at.edges, {}, &EdgeRecord::base));
  // A bridging delta from a prune spans several publishes, so count those too, by their serials.
  const Serial last_anchor = view.chain().last_anchor_serial;
  const bool is_head = record.serial == view.head().serial;
  return is_head && record.serial > last_anchor ? std::max(steps, record.serial - last_anchor) : steps;
}

PathCost cost_in(const ChainView& view, StepRecord record, const PathCostTracker::Request& request) {
  PathCost cost{.steps = steps_since_anchor(view, record, request.most_steps)};
  if (!request.by_cost) return cost;
  const Path path = plan_path(view, {.target = record.serial, .pending = request.pending}).value();
  cost.size = path.total_size();
  cost.anchor_size = path.hops.front().total_size;
  cost.chain_size = view.object().bytes.size();
  for (; record.edges.size() == 1 && !record.has_anchor(); ++cost.tail_deltas)
    record = view.base_of(record.edges.front());
  cost.tail_start = record.serial;
  return cost;
}

}  // namespace

PathCost PathCostTracker::measure(const StepRecord& record, ChainReader& chain, const Request& request) {
  const EdgeRecord& delta = record.edges.front();
  const std::uint64_t generation = chain.last_seen().value().generation;
  if (generation_ && generation == *generation_ + 1 && delta.base == serial_) {
    ++cost_.steps;
    ++cost_.tail_deltas;
    cost_.size += delta.total_size;
    generation_ = generation;
  } else {
    forget();
    chain.with_chain([&](const ChainView& view) {
      // Another writer may have moved the step since, or dropped it.
      const std::optional<StepRecord> now = view.find_again(record.serial, record.manifest.sha256);
      cost_ = now ? cost_in(view, *now, request) : PathCost{};
      generation_ = view.chain().generation;
    });
  }
  serial_ = record.serial;
  return cost_;
}

}  // namespace pulsepack
