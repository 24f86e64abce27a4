// Telling whether a chain continues one that was seen before (spec/reading.md).
#pragma once

#include "chain/chain_view.h"

namespace pulsepack {

struct ChainMemory {
  RunId run;
  std::optional<PublicKey> key;
  std::uint64_t epoch = 0;
  std::uint64_t generation = 0;
  Digest hash;
  Serial head_serial = 0;
  Digest head_manifest;
  bool operator==(const ChainMemory&) const = default;
};

ChainMemory remember(const ChainView& view);

enum class Succession { same, newer, older };

// Throws `rollback` for another run or a fork, and `untrusted` if the remembered key did not lead to this
// one.
Succession compare_chains(const ChainMemory& memory, const ChainView& view);

// The same, and an older chain is `rollback` too.
void check_not_older(const ChainMemory& memory, const ChainView& view);

}  // namespace pulsepack
