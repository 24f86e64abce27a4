// Local weights, such as a hub snapshot, that may match a stored step and so save part of a download.
#pragma once

#include "checkpoint/local_checkpoint.h"
#include "pipeline/encode_blocks.h"
#include "pipeline/local_blocks.h"
#include "pipeline/step_contents.h"
#include "pipeline/way_back.h"
#include "repository/chain_view.h"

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

struct Waypoint {
  Serial serial = 0;
  double cost = 0;  // what the path through it would fetch
};

// For local blocks that may be the origin's: the step whose anchor borrows them, if they make the path from
// it the cheapest to `target`.
std::optional<Waypoint> origin_waypoint(const ChainView& view, Serial target,
                                        std::span<const LocalBlocks* const> local);

class CandidateBase {
 public:
  // Checksums the blocks of the checkpoint that have a counterpart in `target`.
  CandidateBase(const fs::path& path, const StepContents& target, Workers& workers);
  CandidateBase(const CandidateBase&) = delete;

  const Layout& layout() const { return checkpoint_.layout(); }
  // Its own blocks, and those of the origin that a pulled directory can go back to.
  void add_blocks_to(std::vector<const LocalBlocks*>& local) const;

  // The stored step that these weights match best, if the path through it is the cheapest path to `target`.
  std::optional<Serial> choose_waypoint(const ChainView& view, Serial target) const;

 private:
  const StepContents& target_;
  const Runtime& runtime_;
  LocalCheckpoint checkpoint_;
  Spans spans_;
  MappedSource source_;
  LocalBlocks blocks_;
  WayBack way_back_;
};

}  // namespace pulsepack
