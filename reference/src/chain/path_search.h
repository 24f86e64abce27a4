// Plans paths for work that replays them, and plans around each edge that turns out to be damaged.
#pragma once

#include "pipeline/replay_plan.h"
#include "repository/planner.h"

namespace pulsepack {

class PathSearch {
 public:
  PathSearch(const ChainView& view, const Runtime& runtime, const PendingEdges* pending = nullptr)
      : view_(view), runtime_(runtime), pending_(pending) {}

  // Empty if every path has a damaged edge.
  std::optional<Path> find(PathRequest request) const;
  // Throws the first edge's error if there is no path. Otherwise tells the user of a fallback.
  Path plan(const PathRequest& request);

  // Calls `work`, which must plan its paths here, until it no longer throws EdgeError.
  template <typename Work>
  auto retry(const Work& work) {
    while (true) {
      try {
        return work();
      } catch (const EdgeError& error) {
        if (!avoided_.insert(error.edge()).second) throw;
        known_.clear();
        if (!first_error_) first_error_ = error;
        if (!was_pruned(error)) fallback_ = error.what();
      }
    }
  }

 private:
  // Whether a later commit has dropped the edge, so that its absence is no damage.
  bool was_pruned(const EdgeError& error) const;

  const ChainView& view_;
  const Runtime& runtime_;
  const PendingEdges* pending_;
  std::set<std::string> avoided_;
  mutable KnownEdges known_;
  std::optional<Error> first_error_;
  std::optional<std::string> fallback_;
};

}  // namespace pulsepack
