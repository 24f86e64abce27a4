// Keeps the path to each new step short. Adds anchors and merged deltas, each in a commit after the step's.
#pragma once

#include <future>

#include "base/process.h"
#include "chain/chain_writer.h"
#include "pipeline/edge_builder.h"
#include "prune/merge.h"
#include "pulsepack/publish.h"
#include "repository/planner.h"

namespace pulsepack {

// What it costs to restore the step that was published last.
struct PathCost {
  std::uint64_t steps = 0;  // since the last anchor
  // These are set only for anchors by cost.
  std::uint64_t size = 0;  // of the edges on the cheapest path
  std::uint64_t anchor_size = 0;
  std::uint64_t chain_size = 0;
  bool borrows = false;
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

// A failure is only a notice, because the step is committed already.
class AnchorScheduler {
 public:
  AnchorScheduler(const PublisherOptions& options, const Runtime& runtime)
      : options_(options), runtime_(runtime) {}

  // Without merged deltas, anchors come more often.
  void leave_out_merges() { may_merge_ = false; }

  // Whether the step of the last commit, which has a delta, should get an anchor too. With anchors by cost,
  // it may first add a merged delta, and `most_steps` limits the steps between anchors.
  bool is_due(const StoredStep& step, std::uint64_t most_steps, ChainWriter& writer, Workers& workers);

  // Returns the anchor's size.
  std::optional<std::uint64_t> add_anchor(StepSource& source, const StoredStep& target, ChainWriter writer,
                                          Workers& workers);

  // Whether an anchor or a merged delta is under way in the background.
  bool is_busy() const;
  void wait();

  // Held during each commit, because a store without preconditions cannot order our own threads' commits.
  std::mutex& commit_mutex() { return background_->commit_mutex; }

 private:
  struct Background {
    std::mutex commit_mutex;
    PendingEdges anchor;  // the one that is uploading
    std::future<void> upload;
    std::future<void> merge;
  };

  bool is_due_by_cost(const StoredStep& step, std::uint64_t most_steps, ChainWriter& writer,
                      Workers& workers);
  // False if nothing was added.
  bool merge(const Merge& deltas, Step step, ChainWriter& writer, Workers& workers);
  void merge_in_background(const Merge& deltas, Step step, const ChainWriter& writer);
  void wait_for_anchor();
  // `failure` says what happened to a step that is published all the same.
  void report(Step step, std::string_view failure, const Error& error) const;

  const PublisherOptions& options_;
  const Runtime& runtime_;
  bool may_merge_ = true;
  PathCostTracker costs_;
  PerProcess<Background> background_;  // last, so that it is joined while the rest is alive
};

}  // namespace pulsepack
