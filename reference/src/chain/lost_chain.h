// Tells a new store from one that has lost its chain (spec/writing.md).
#pragma once

#include <set>

#include "format/manifest.h"
#include "pipeline/transaction.h"

namespace pulsepack {

// A first publish stores this object before its anchor is complete, and removes it after its commit. Returns
// its key.
std::string mark_first_publish(Transaction& transaction);
// Removes the mark of a first publish or copy. A writer that may not delete fills it instead.
void unmark_first_publish(Store& store, const std::string& key);
bool is_pending_mark(std::string_view key, std::uint64_t size);

// Call this for a store without a chain, before starting a run in it. Throws `missing` if it holds steps that
// a chain once named, unless its only step is one that `is_repeated`. Passes a store that cannot be listed.
void check_no_chain_was_lost(Store& store, const std::function<bool(const Manifest&)>& is_repeated);

// The same before a copy, whose chain has this `generation` and names these `manifests`. A first copy stores
// the object kFirstCopyKey before all others, and removes it after the chain.
void check_no_chain_was_lost(Store& store, const std::vector<ListedObject>& objects,
                             const std::set<std::string>& manifests, std::uint64_t generation);
inline const std::string kFirstCopyKey = "pages/00000000-copy.pending";

// What the keys of one transaction share.
std::string_view attempt_in_key(std::string_view key);

// The objects of runs in these folders. Empty if the store cannot be listed.
std::optional<std::vector<ListedObject>> list_if_allowed(Store& store,
                                                         const std::vector<std::string>& folders = {
                                                             "anchors/", "deltas/", "manifests/", "pages/"});

}  // namespace pulsepack
