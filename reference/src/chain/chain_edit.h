// The difference between a chain and its successor.
#pragma once

#include "chain/chain_view.h"
#include "transfer/attempt.h"

namespace pulsepack {

struct ChainEdit {
  // These start as copies of the current chain's. Leave `chain.records` to the two fields below.
  RunIdentity identity;
  Chain chain;
  std::optional<SigningKey> signer;

  std::map<Serial, std::optional<StepRecord>> replaced;  // empty: drop the record
  std::vector<StepRecord> appended;
};

// Applies the record changes to `edit.chain`, and keeps it small by storing old records in pages. `view` is
// null in a new store. Returns the keys of the pages that the new chain no longer names.
std::vector<std::string> rewrite_records(const ChainView* view, ChainEdit& edit, Attempt& attempt);

}  // namespace pulsepack
