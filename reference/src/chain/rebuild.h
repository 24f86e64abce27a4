// Produces a step's verified blocks by the cheapest path that works.
#pragma once

#include "chain/planner.h"
#include "transfer/local_blocks.h"
#include "transfer/step_contents.h"

namespace pulsepack {

// A step that the reader believes it has, whole.
struct HeldStep {
  Serial serial = 0;
  Checkpoint* checkpoint = nullptr;
};

struct RebuildRequest {
  Serial target = 0;
  const StepContents* contents = nullptr;
  ItemSet items;
  // Its callbacks see the blocks before they are verified, and see them again after a detour.
  BlockPass pass;

  std::optional<HeldStep> held;
  // Called before each try, with whether the path starts at the held step. Returns local bytes to offer.
  std::function<std::vector<const LocalBlocks*>(bool from_held)> before_try;
  // A step that the first try should go through, because local bytes match it.
  std::optional<Serial> waypoint;
};

// When an edge or the local bytes turn out bad, says so, drops them and plans again. If nothing is left to
// try, throws the first error that was an edge's. Returns the path that worked.
Path rebuild_step(const ChainView& view, RebuildRequest request, Workers& workers);

}  // namespace pulsepack
