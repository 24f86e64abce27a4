// A copy of the chain beside it, which holds what a listing cannot show if the chain is lost
// (spec/mirrors.md).
#pragma once

#include "chain/chain_edit.h"

namespace pulsepack {

// False for an edit that only adds a head or edges, since recovery finds those in a listing.
bool needs_spare(const ChainView* current, const ChainEdit& edit);

// Stores an unsigned draft of the spare before the commit, in case the writer is killed after it. Returns its
// key.
std::string put_draft_of_spare(Attempt& attempt, const ChainEdit& edit);

// For a chain that has landed. Returns the spare's key.
std::string put_spare(const Repository& repository, const ChainView& view);

// Removes what the spare with this key makes needless. `pages` is a listing of that folder.
void remove_older_spares(const Repository& repository, const std::string& key,
                         const std::vector<ListedObject>& pages);

}  // namespace pulsepack
