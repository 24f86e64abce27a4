// What it costs to restore the step that was published last.
#pragma once

#include "chain/chain_reader.h"
#include "chain/planner.h"

namespace pulsepack {

struct PathCost {
  std::uint64_t steps = 0;  // since the last anchor
  // These are set only for anchors by cost.
  std::uint64_t size = 0;  // of the edges on the cheapest path
  std::uint64_t anchor_size = 0;
  std::uint64_t chain_size = 0;
  Serial tail_start = kNoBase;    // the latest step that has an anchor or a merged delta
  std::uint64_t tail_deltas = 0;  // the plain deltas since that step
};

class PathCostTracker {
 public:
  struct Request {
    bool by_cost = false;                   // false: only count the steps
    std::uint64_t most_steps = 0;           // the count of steps may stop here
    const PendingEdges* pending = nullptr;  // edges that are still uploading
  };

  // `record` is the step of the last commit, and has one delta. If its base is the step that was measured
  // last and no commit came between, nothing is read, so a publish does not slow down as the path grows.
  PathCost measure(const StepRecord& record, ChainReader& chain, const Request& request);
  void forget() { generation_.reset(); }

 private:
  PathCost cost_;
  Serial serial_ = 0;
  std::optional<std::uint64_t> generation_;  // of the chain in which `cost_` was measured
};

}  // namespace pulsepack
