// The one way to make an anchor or a delta, for publishing, rewinding, compacting, pruning and repairing.
#pragma once

#include "pipeline/step_contents.h"
#include "pipeline/step_source.h"

namespace pulsepack {

// A step of the chain. Its record has the dropped files that it will have once the edge is committed.
struct StoredStep {
  StepRecord record;
  StepContents contents;

  ItemSet kept() const { return kept_items(*contents.layout, record); }
};

// Where the blocks of a delta's base come from: a local copy, or else a path from an anchor.
struct BaseBlocks {
  Checkpoint* local = nullptr;
  std::vector<Hop> path;
};

struct BuiltEdge {
  EdgeRecord record;
  Edge edge;

  Hop hop() const { return {record.root, edge.target, edge.base, record.fetch_size(), record.borrows()}; }
};

// A run should not depend on an origin for a small part of its bytes.
inline bool is_worth_borrowing(const EdgeRecord& anchor) {
  return anchor.borrowed_size > anchor.total_size / 10;
}

// The same input gives the same bytes, which `repair` relies on to make a lost object again.
class EdgeBuilder {
 public:
  // For the chosen items of `layout`. `base` is null for an anchor, and must outlive the builder.
  // `target` gives only the step and the digest scheme.
  EdgeBuilder(Attempt& attempt, const Manifest& target, const Layout& layout, const ItemSet& items,
              const StoredStep* base);

  // Replaces the spans, which by default pair tensors by name and files by path.
  void set_spans(Spans spans) { edge_.spans = std::move(spans); }
  // Makes the edge an anchor that borrows what helps of `offered`. A `base` is then the origin's step,
  // against whose manifest the borrowed blocks are checked.
  void borrow(Loan offered);
  // For an anchor whose packs build on this loan already.
  void set_loan(Loan loan);
  void add_packs(std::vector<Pack> packs);
  // For a new step: encode() also finds the plain hashes.
  void take_plain_hashes() { job_.takes_plain_hashes = true; }

  // Encodes and stores the source's blocks, and checks the base against its manifest. A wrong local base is
  // `wrong_base`, and a wrong path an EdgeError.
  const DigestTable& encode(StepSource& target, const BaseBlocks& base, Workers& workers);

  const ElementCounts& elements() const { return elements_; }

  // Stores the root. Throws `mismatch` unless all that was encoded is as `target` has it.
  BuiltEdge finish(const StepContents& target);

 private:
  void check_base(const DigestTable& read, const BaseBlocks& base, Workers& workers) const;

  Attempt& attempt_;
  PackJob job_;
  const StoredStep* base_;
  Edge edge_;
  DigestTable digests_;
  ElementCounts elements_;
};

}  // namespace pulsepack
