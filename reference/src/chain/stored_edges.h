// Makes new anchors and deltas for steps that a store has already, from the store alone.
#pragma once

#include "chain/path_search.h"
#include "pipeline/edge_builder.h"

namespace pulsepack {

// The records given to it are those of the view, but with the dropped files that they will have once the edge
// is committed. What a new edge replaces may be deleted, so each is read back, except in a dry run.
class StoredEdges {
 public:
  // Plans with `paths`, which must be of the same view.
  StoredEdges(const ChainView& view, PathSearch& paths, Attempt& attempt, const EncodingOptions& encoding,
              Workers& workers)
      : view_(view), attempt_(attempt), encoding_(encoding), workers_(workers), paths_(paths) {}

  // An anchor if `base` is null.
  BuiltEdge build(const StepRecord* base, const StepRecord& target);

  // An anchor that borrows what `lender`, an anchor of the step `earlier`, borrows of the same tensors. It is
  // a plain one if that saves too little.
  BuiltEdge build_borrowing(const StepRecord& earlier, const EdgeRecord& lender, const StepRecord& target);

  struct EdgeToTrim {
    const EdgeRecord* edge = nullptr;
    const StepRecord* base = nullptr;
    const StepRecord* target = nullptr;
  };

  // A version of the edge that neither holds the target's dropped files nor needs the base's. Empty if it
  // needs no change. Reuses the packs that need no change, and copies payloads out of the others.
  std::optional<BuiltEdge> trim(const EdgeToTrim& old);
  // Trims side by side those of the edges that need no encoding and little memory, and leaves the others for
  // trim(). `on_trimmed` is called from many threads.
  void trim_the_light(
      std::span<const EdgeToTrim> edges,
      const std::function<void(const EdgeRecord& old, const std::optional<BuiltEdge>&)>& on_trimmed);

 private:
  class Trim;

  std::optional<BuiltEdge> finish(const Trim& trim);
  BuiltEdge build_edge(const std::optional<StoredStep>& before, const StoredStep& after,
                       std::optional<Loan> offered);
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
  PathSearch& paths_;
  std::optional<StepContents> last_contents_;
  // The path through the last edge built. Without it, each new edge would replay the run from its anchor.
  std::optional<std::pair<Serial, std::vector<Hop>>> shortcut_;
};

}  // namespace pulsepack
