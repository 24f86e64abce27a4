// Applies a retention policy as a run goes, at a small cost for each step.
#pragma once

#include "chain/chain_writer.h"
#include "pipeline/block_pass.h"
#include "pulsepack/publish.h"

namespace pulsepack {

class RunningPruner {
 public:
  explicit RunningPruner(const PublisherOptions& options);

  // `before` is the chain that the step was added to, or null if it made the store.
  void note_published(const Chain* before, Serial serial);

  // A failure is only a notice, because the step is committed already. Call it only while no anchor is
  // uploading, since it could drop that anchor's step or files.
  void prune_if_due(ChainWriter& writer, Workers& workers);

 private:
  const PublisherOptions& options_;
  std::optional<Retention> due_;
};

}  // namespace pulsepack
