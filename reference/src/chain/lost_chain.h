// Tells a new store from one that has lost its chain (spec/writing.md).
#pragma once

#include <set>

#include "format/manifest.h"
#include "repository/attempt.h"

namespace pulsepack {

// Removes the mark of a first publish or copy. A writer that may not delete fills it instead.
void unmark_first_publish(const Repository& repository, const std::string& key);

// Call this for a store without a chain, before starting a run in it. Throws `missing` if it holds steps that
// a chain once named, unless its only step is one that `is_repeated`. Passes a store that cannot be listed.
void check_no_chain_was_lost(const Repository& repository,
                             const std::function<bool(const Manifest&)>& is_repeated);

// The same before a copy, whose chain has this `generation` and names these `manifests`. A first copy stores
// the object kFirstCopyKey before all others, and removes it after the chain.
void check_no_chain_was_lost(const Repository& repository, const std::vector<ListedObject>& objects,
                             const std::set<std::string>& manifests, std::uint64_t generation);

}  // namespace pulsepack
