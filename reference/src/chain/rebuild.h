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
  std::function<void()> before_try;
  // Asked before a try, with whether its path starts at the held step, until such bytes have misled one.
  std::function<std::vector<const LocalBlocks*>(bool from_held)> offer_local;
  // A step that the first try should go through, because local bytes match it.
  std::optional<Serial> waypoint;
};

// When an edge or the local bytes turn out bad, says so, drops them and plans again. If nothing is left to
// try, throws the first error that was an edge's. Returns the path that worked.
Path rebuild_step(const ChainView& view, RebuildRequest request, Workers& workers);

}  // namespace pulsepack
