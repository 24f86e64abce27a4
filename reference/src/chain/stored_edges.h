// Makes new anchors and deltas for steps that a store has already, from the store alone.
#pragma once

#include "chain/path_search.h"
#include "pipeline/edge_builder.h"

namespace pulsepack {

// The records given to it are those of the view, but with the dropped files that they will have once the edge
// is committed. What a new edge replaces may be deleted, so each is read back, except in a dry run.
class StoredEdges {
 public:
  StoredEdges(const ChainView& view, Attempt& attempt, const EncodingOptions& encoding, Workers& workers,
              const PendingEdges* pending = nullptr)
      : view_(view),
        attempt_(attempt),
        encoding_(encoding),
        workers_(workers),
        paths_(view, workers.runtime(), pending) {}

  // An anchor if `base` is null.
  BuiltEdge build(const StepRecord* base, const StepRecord& target);

  // A version of `old` that neither holds the target's dropped files nor needs the base's. Empty if `old`
  // needs no change. Reuses the packs that need no change, and copies payloads out of the others.
  std::optional<BuiltEdge> trim(const EdgeRecord& old, const StepRecord* base, const StepRecord& target);

 private:
  std::optional<StoredStep> open(const StepRecord* record);
  std::vector<Hop> path_to(const std::optional<StoredStep>& step);
  // Encodes these items of the target, checks them, and returns the path to the base.
  std::vector<Hop> encode(EdgeBuilder& builder, const std::optional<StoredStep>& base,
                          const StoredStep& target, const ItemSet& items);
  void read_back(const std::vector<Hop>& path, const StoredStep& target, const ItemSet& items);

  const ChainView& view_;
  Attempt& attempt_;
  const EncodingOptions& encoding_;
  Workers& workers_;
  PathSearch paths_;
  std::optional<StepContents> last_contents_;
  // The path through the last edge built. Without it, each new edge would replay the run from its anchor.
  std::optional<std::pair<Serial, std::vector<Hop>>> shortcut_;
};

}  // namespace pulsepack
