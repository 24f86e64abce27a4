// Keeps track of what it costs to restore the step that was published last.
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
  Serial tail_start = kNoBase;  // the latest step that an anchor or a merged delta leads to
  std::uint64_t tail_deltas = 0;
};

class PathKeeper {
 public:
  struct Request {
    bool by_cost = false;
    std::uint64_t most_steps = 0;  // counting them may stop here
    const PendingEdges* pending = nullptr;
  };

  // `record` is the step of the last commit, and has one delta. Reads nothing if the commit before that was
  // the step that it measured last, so the cost of a publish does not follow the length of the path.
  PathCost measure(const StepRecord& record, ChainReader& chain, const Request& request);
  void forget() { generation_.reset(); }

 private:
  PathCost cost_;
  Serial serial_ = 0;
  std::optional<std::uint64_t> generation_;  // of the chain that `cost_` is true of
};

}  // namespace pulsepack
