// Local weights that a user offers in the hope that they match some kept step.
#pragma once

#include "chain/chain_view.h"
#include "checkpoint/local_checkpoint.h"
#include "transfer/encode_blocks.h"
#include "transfer/local_blocks.h"
#include "transfer/step_contents.h"

namespace pulsepack {

// The oldest step, since the usual offer is the model that the run started from, and then the 256 steps up to
// the target, newest first.
std::vector<StepRecord> likely_bases(const ChainView& view, Serial target);

// For a manifest that the reader does not depend on, and whose damage must not stop it.
std::optional<StepContents> contents_if_intact(const ChainView& view, const StepRecord& record,
                                               const StepContents& known);

class OfferedBase {
 public:
  // Reads the checkpoint once, as far as it has counterparts in `target`.
  OfferedBase(const fs::path& path, const StepContents& target, Workers& workers);
  OfferedBase(const OfferedBase&) = delete;

  const LocalBlocks& blocks() const { return blocks_; }

  // The kept step that the base matches best, if the way through it is the cheapest way to `target`.
  std::optional<Serial> choose_waypoint(const ChainView& view, Serial target) const;

 private:
  const StepContents& target_;
  LocalCheckpoint checkpoint_;
  Spans spans_;
  MappedSource source_;
  LocalBlocks blocks_;
};

}  // namespace pulsepack
