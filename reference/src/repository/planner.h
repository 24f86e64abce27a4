// Finds the cheapest path of anchors and deltas to a step.
#pragma once

#include <set>

#include "repository/chain_view.h"
#include "repository/repository.h"

namespace pulsepack {

// Edges that are stored and not yet committed, by the serial of their target.
using PendingEdges = std::map<Serial, std::vector<EdgeRecord>>;

// The last edge of the cheapest path from an anchor, for the steps that earlier searches went through.
struct KnownEdge {
  std::string root;       // its key
  std::size_t among = 0;  // how many edges the step had then
};
using KnownEdges = std::map<Serial, KnownEdge>;

struct PathRequest {
  Serial target = 0;
  std::optional<Serial> current;  // a step that the reader has
  bool may_use_anchor = true;
  std::set<std::string> avoided;  // keys of edges' roots
  const PendingEdges* pending = nullptr;
  // Spares many searches in one chain from each going through all the steps. It must be emptied when
  // `avoided` changes.
  KnownEdges* known = nullptr;
  bool holds_origin = false;  // so that what an anchor borrows costs nothing
};

struct Path {
  std::vector<Hop> hops;  // oldest first; empty if the target is the current step

  std::optional<std::string> bad_page;  // the error of a chain page that a cheaper path might have needed

  bool starts_with_anchor() const { return !hops.empty() && !hops.front().base; }
  bool borrows() const { return !hops.empty() && hops.front().borrows; }
  std::uint64_t total_size() const;
};

// Searches backwards from the target, so it reads only the chain pages between the target and the path's
// start.
std::optional<Path> plan_path(const ChainView& view, const PathRequest& request);

}  // namespace pulsepack
