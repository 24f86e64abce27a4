// Local weights, such as a hub snapshot, that may match a stored step and so save part of a download.
#pragma once

#include "chain/chain_view.h"
#include "checkpoint/local_checkpoint.h"
#include "pipeline/encode_blocks.h"
#include "pipeline/local_blocks.h"
#include "pipeline/step_contents.h"

namespace pulsepack {

struct BaseSearch {
  Serial target = 0;
  const StepContents* known = nullptr;  // shares its pages with the others
  std::function<bool(const StepRecord&)> is_worth_fetching;
  std::function<bool(const StepRecord&, const StepContents&)> stop_at;
  std::size_t most_steps = 256;
};

// Visits the steps that local weights most likely match: the oldest, which is often the run's starting model,
// and then `most_steps` steps up to the target, newest first. A damaged manifest is passed over with a
// notice.
void search_likely_bases(const ChainView& view, const BaseSearch& search, const Runtime& runtime);

class CandidateBase {
 public:
  // Checksums the blocks of the checkpoint that have a counterpart in `target`.
  CandidateBase(const fs::path& path, const StepContents& target, Workers& workers);
  CandidateBase(const CandidateBase&) = delete;

  const Layout& layout() const { return checkpoint_.layout(); }
  const LocalBlocks& blocks() const { return blocks_; }

  // The stored step that these weights match best, if the path through it is the cheapest path to `target`.
  std::optional<Serial> choose_waypoint(const ChainView& view, Serial target) const;

 private:
  const StepContents& target_;
  const Runtime& runtime_;
  LocalCheckpoint checkpoint_;
  Spans spans_;
  MappedSource source_;
  LocalBlocks blocks_;
};

}  // namespace pulsepack
