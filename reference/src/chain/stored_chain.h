// The chain as raw bytes, for `copy` and `repair`, which put one in place without editing it.
#pragma once

#include "repository/chain_view.h"

namespace pulsepack {

struct StoredChain {
  VersionedObject object;
  std::optional<ChainView> view;  // empty if the object is absent or does not match its own hash

  static StoredChain load(const Repository& repository, const std::optional<PublicKey>& trust);
  bool is_absent() const { return object.state == VersionedObject::State::absent; }

  // False if the store has moved on to some other chain meanwhile.
  bool replace_with(const Repository& repository, ByteView bytes) const;
};

}  // namespace pulsepack
