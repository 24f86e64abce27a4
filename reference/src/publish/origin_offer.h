// Which blocks of a new fork's first step may build on which of its origin's.
#pragma once

#include "pipeline/edge_builder.h"
#include "store/hub.h"

namespace pulsepack {

Loan offer_of_step(Origin origin, const StoredStep& step, const Layout& target);

// Resolves the name to a commit. Throws `not_found` if no weights are there.
HubListing list_model_on_hub(const HubName& name, const Repository& fork, const Runtime& runtime);

// The blocks that a local copy has, as the hub has them, come with their hashes.
Loan offer_of_hub(const HubName& name, const HubListing& listing, const Repository& fork,
                  const Layout& target, Workers& workers);

}  // namespace pulsepack
