// Produces a step's verified blocks by the cheapest path that works.
#pragma once

#include "pipeline/local_blocks.h"
#include "pipeline/step_part.h"
#include "repository/planner.h"

namespace pulsepack {

// The current step, which the reader believes is complete and intact.
struct CurrentStep {
  Serial serial = 0;
  Checkpoint* checkpoint = nullptr;
};

struct RebuildRequest {
  Serial target = 0;
  const StepContents* contents = nullptr;
  ItemSet items;
  // Its callbacks see the blocks before they are verified, and see them again after a fallback. Its scheme is
  // taken from `contents`.
  BlockPass pass;

  std::optional<CurrentStep> current;
  std::function<void()> before_try;
  // Called before each try, with whether its path starts at the current step. It is not called again once
  // its blocks have given a wrong result.
  std::function<std::vector<const LocalBlocks*>(bool from_current)> find_local_blocks;
  // A step that the first try should go through, because local bytes match it.
  std::optional<Serial> waypoint;
  // If `contents` is only a part of the step.
  const PartPlacement* placement = nullptr;
  // If set, only the blocks that these spans map from are produced. An item that they do not cover is then
  // not verified, and the digests of its blocks are left in `found` for whoever has the others.
  const Spans* only_blocks = nullptr;
  DigestTable* found = nullptr;
  // A follower's directory, whose way back to a fork's origin is kept up to date.
  std::optional<std::filesystem::path> way_back_in;
};

// If an edge or the local bytes turn out bad, gives a notice and tries without them. If nothing is left to
// try, throws the error of the first bad edge. Returns the path that worked.
Path rebuild_step(const ChainView& view, RebuildRequest request, Workers& workers);

}  // namespace pulsepack
