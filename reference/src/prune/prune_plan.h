// Which steps, edges and files a policy keeps (spec/pruning.md).
#pragma once

#include "chain/chain_view.h"

namespace pulsepack {

struct PruneRules {
  Retention retention;
  // Zero for a full prune. Otherwise this is one of many passes during a run. Such a pass stores the policy,
  // reads only what it changes, and keeps up to this many extra steps to avoid building a bridging delta.
  std::uint64_t slack = 0;
  // For a full disk: keeps whatever old steps it takes to build no new edge.
  bool only_deletes = false;
};

struct PrunePlan {
  struct Kept {
    StepRecord record;  // with the edges that stay, and the files that will be dropped
    bool loses_edges = false;
    bool loses_files = false;
    std::optional<Serial> new_edge_base;  // if it needs a new edge; kNoBase for an anchor
  };

  std::map<Serial, Kept> kept;
  std::vector<StepRecord> dropped;
  std::vector<EdgeRecord> dropped_edges;  // of both dropped and kept steps

  bool changes_nothing() const;
};

// `records` are all those of `view`. Reads manifests only if the policy has rules for files.
PrunePlan plan_pruning(const ChainView& view, const std::vector<StepRecord>& records,
                       const PruneRules& rules);

}  // namespace pulsepack
