// The latest state of a lost chain that is left somewhere: in the damaged chain, a spare or a mirror.
#pragma once

#include "chain/reachable.h"
#include "repair/listed_objects.h"

namespace pulsepack {

struct EarlierChain {
  ChainView view;
  ReadableRecords found;
  bool is_draft = false;  // its commit may not have landed
  bool is_from_mirror = false;
  // A later spare could not be read.
  bool is_outdated = false;
  // The latest spare that is signed. It shows the key even where a draft, which has none, is later.
  std::optional<ChainView> signed_spare;
};

// `own` is the store's chain, if only pages of it are lost.
std::optional<EarlierChain> find_earlier_chain(const Repository& repository,
                                               const std::vector<ListedImmutable>& listing, const RunId& run,
                                               const std::optional<ChainView>& own,
                                               const std::optional<ChainView>& mirror);

}  // namespace pulsepack
