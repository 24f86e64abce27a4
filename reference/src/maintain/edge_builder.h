// Makes new anchors and deltas for steps that a store has already, from the store alone.
#pragma once

#include "chain/planner.h"
#include "transfer/edge_writer.h"
#include "transfer/encode_blocks.h"
#include "transfer/replay.h"

namespace pulsepack {

struct BuiltEdge {
  EdgeRecord record;
  Edge edge;
};

// The records given to it are those of the view, but with the dropped files that they will have once the edge
// is committed.
class EdgeBuilder {
 public:
  // An attempt on another store than the view's is a rehearsal, whose edges are not read back.
  EdgeBuilder(const ChainView& view, Attempt& attempt, const EncodingOptions& encoding, Workers& workers)
      : view_(view), attempt_(attempt), encoding_(encoding), workers_(workers) {}

  // An anchor if `base` is null. Checks both ends against their manifests, and then the stored edge.
  BuiltEdge build(const StepRecord* base, const StepRecord& target);

  // The edge without the blocks of the target's dropped files, and without need of the base's. Empty if
  // `old` is so already. Names the packs that need no change again, and copies payloads out of the others.
  std::optional<BuiltEdge> trim(const EdgeRecord& old, const StepRecord* base, const StepRecord& target);

 private:
  StepContents contents_of(const StepRecord& record);
  std::vector<Hop> path_to(Serial serial) const;
  ReplayInput replay_of(Serial serial, const Layout& layout, const ItemSet& items) const;

  const ChainView& view_;
  Attempt& attempt_;
  const EncodingOptions& encoding_;
  Workers& workers_;
  std::optional<StepContents> last_contents_;
  // The way through the last edge built. Without it, each of many bridges would replay the whole run.
  std::optional<std::pair<Serial, Path>> shortcut_;
};

// Throws `mismatch` unless the chosen items have the digests that the manifest gives.
void check_rebuilt(const StepContents& contents, const ItemSet& items, std::span<const ItemDigest> found);

// The parts of `spans` for which `keep` holds, given a block of the target and that of the base.
Spans filter_spans(const Spans& spans, const std::function<bool(std::uint64_t, std::uint64_t)>& keep);

}  // namespace pulsepack
