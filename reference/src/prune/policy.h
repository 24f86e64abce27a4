// Which retention policy applies, given the user's rules and the store's.
#pragma once

#include "pulsepack/prune.h"
#include "repository/chain_view.h"

namespace pulsepack {

// Throws `usage` for rules that a chain cannot hold, or that make no sense.
void check_retention(const Retention& retention);

// False if every step stays.
bool drops_steps(const Retention& retention);

// The given rules, with the stored policy's milestones unless they set their own or give them up. A milestone
// is kept forever, so leaving an option out must not delete it.
Retention with_milestones(Retention given, const std::optional<Retention>& stored);

// For a publisher that was given no rule: the stored policy, or the default. Empty if the store was pruned or
// recovered and has no policy, because the default could drop steps that the earlier rules kept.
std::optional<Retention> policy_without_rules(const ChainView* view);

// What the policy keeps: "the last 100 steps, the steps that 1000 divides".
std::string describe_policy(const Retention& retention);

}  // namespace pulsepack
