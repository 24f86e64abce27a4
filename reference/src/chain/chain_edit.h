// The difference between a chain and its successor.
#pragma once

#include "repository/attempt.h"
#include "repository/chain_view.h"

namespace pulsepack {

struct ChainEdit {
  // These start as copies of the current chain's. Leave `chain.records` to the two fields below.
  RunIdentity identity;
  Chain chain;
  std::optional<SigningKey> signer;

  std::map<Serial, std::optional<StepRecord>> replaced;  // empty: drop the record
  std::vector<StepRecord> appended;

  // Puts the record in place of the one with its serial, and keeps `last_anchor_serial` up to date.
  void replace(StepRecord record);
  // Adds an edge that was built for `target` from `base`, which is null for an anchor, and removes the edge
  // `old`. Throws `conflict` if either step has been pruned since, or if another writer has added such an
  // edge.
  void add_edge(const ChainView& current, const StepRecord* base, const StepRecord& target,
                const EdgeRecord& built_edge, const EdgeRecord* old = nullptr);
};

// Applies the record changes to `edit.chain`, and keeps it small by storing old records in pages. `view` is
// null in a new store. Returns the keys of the pages that the new chain no longer names.
std::vector<std::string> rewrite_records(const ChainView* view, ChainEdit& edit, Attempt& attempt);

}  // namespace pulsepack
