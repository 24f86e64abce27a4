// Tells a new store from one that has lost its chain (spec/writing.md).
#pragma once

#include "format/manifest.h"
#include "pipeline/transaction.h"

namespace pulsepack {

// A first publish stores this object before its anchor is complete, and removes it after its commit. Returns
// its key.
std::string mark_first_publish(Transaction& transaction);
void unmark_first_publish(Store& store, const std::string& key);

// Call this for a store without a chain, before starting a run in it. Throws `missing` if it holds steps that
// a chain once named, unless its only step is one that `is_repeated`. Passes a store that cannot be listed.
void check_no_chain_was_lost(Store& store, const std::function<bool(const Manifest&)>& is_repeated);

// The objects in the folders that chains name. Empty if the store cannot be listed.
std::optional<std::vector<ListedObject>> list_run_objects(Store& store);

[[noreturn]] void fail_lost_chain(const Store& store);

}  // namespace pulsepack
