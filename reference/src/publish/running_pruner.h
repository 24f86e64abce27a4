// Applies a retention policy as a run goes, at a small cost for each step.
#pragma once

#include "chain/chain_writer.h"
#include "pipeline/block_pass.h"
#include "prune/prune_plan.h"
#include "pulsepack/publish.h"

namespace pulsepack {

class RunningPruner {
 public:
  RunningPruner(const PublisherOptions& options, const Runtime& runtime);

  // `view` is the chain that a step is about to be added to, or null for a new store.
  void choose_policy(const ChainView* view);
  // With anchors by cost: the longest gap between anchors that lets old steps be dropped without a new edge.
  std::uint64_t most_steps_between_anchors() const;

  void note_published(Serial serial);
  // New rules take effect even if there was no step to publish.
  void note_idle(const ChainView& view);
  bool is_due() const { return is_due_; }

  // A failure is only a notice, because the step is committed already. Call it only while no anchor is
  // uploading, since it could drop that anchor's step or files.
  void prune_if_due(ChainWriter& writer, Workers& workers);

 private:
  void prune(const ChainView& view, ChainWriter& writer, Workers& workers);

  const PublisherOptions& options_;
  const Runtime& runtime_;
  std::optional<Retention> policy_;
  bool is_stored_ = false;
  bool lacks_rules_ = false;
  bool is_due_ = false;
  PruneMemory memory_;
};

}  // namespace pulsepack
