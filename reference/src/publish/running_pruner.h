// Applies a retention policy as a run goes, at a small cost for each step.
#pragma once

#include "chain/chain_writer.h"
#include "pulsepack/publish.h"
#include "transfer/block_pass.h"

namespace pulsepack {

class RunningPruner {
 public:
  explicit RunningPruner(const PublisherOptions& options);

  // `before` is the chain that the step was added to, or null if it made the store.
  void note_published(const Chain* before, Serial serial);

  // A failure is only a notice, because the step is committed already. No anchor may be on its way: this
  // could drop its step, or files that it holds.
  void prune_if_due(ChainWriter& writer, Workers& workers);

 private:
  const PublisherOptions& options_;
  std::optional<Retention> due_;
};

}  // namespace pulsepack
