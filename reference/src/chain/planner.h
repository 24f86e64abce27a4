// The cheapest way through a chain's anchors and deltas to a step.
#pragma once

#include <set>

#include "chain/chain_view.h"
#include "transfer/fetch.h"

namespace pulsepack {

struct PathRequest {
  Serial target = 0;
  std::optional<Serial> held;  // a step that the reader has
  bool may_use_anchor = true;
  std::set<std::string> avoided;  // keys of edges' roots
};

struct Path {
  std::vector<Hop> hops;  // oldest first; empty if the target is the held step

  bool starts_with_anchor() const { return !hops.empty() && !hops.front().base; }
  std::uint64_t total_size() const;
};

// Reads only the part of the chain that is nearer to the target than the start that it finds.
std::optional<Path> plan_path(const ChainView& view, const PathRequest& request);

}  // namespace pulsepack
