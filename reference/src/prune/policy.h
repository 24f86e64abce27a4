// Which retention policy applies, given the user's rules and the store's.
#pragma once

#include "chain/chain_view.h"
#include "pulsepack/prune.h"

namespace pulsepack {

// Throws `usage` for rules that a chain cannot hold, or that make no sense.
void check_retention(const Retention& retention);

// False if every step stays.
bool drops_steps(const Retention& retention);

// The given rules, with the stored policy's milestones unless they set their own or give them up. A milestone
// is kept for good, so leaving an option out must not delete it.
Retention with_milestones(Retention given, const std::optional<Retention>& stored);

// For a publisher that was given no rule: the stored policy, or the default. Empty if the store has had rules
// that it does not know, of which the default might undo the work.
std::optional<Retention> policy_without_rules(const ChainView* view);

}  // namespace pulsepack
