// Telling whether a chain continues one that was seen before (spec/reading.md).
#pragma once

#include "repository/chain_view.h"

namespace pulsepack {

struct LastSeenChain {
  RunId run;
  std::optional<PublicKey> key;
  std::uint64_t epoch = 0;
  std::uint64_t generation = 0;
  Digest hash;
  Serial head_serial = 0;
  Digest head_manifest;
  bool operator==(const LastSeenChain&) const = default;
};

LastSeenChain remember(const ChainView& view);

enum class Succession { same, newer, older };

// Throws `rollback` for another run or a fork, and `untrusted` if the remembered key did not lead to this
// one.
Succession compare_chains(const LastSeenChain& seen, const ChainView& view);

// The generation at which recovery began the chain's epoch. Empty if its commits do not show that.
std::optional<std::uint64_t> generation_of_recovery(const Chain& chain);

}  // namespace pulsepack
