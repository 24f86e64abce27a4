// The fixed framing that lets a reader authenticate a body before it parses it (spec/signatures.md).
#pragma once

#include <vector>

#include "format/object.h"
#include "pulsepack/keys.h"

namespace pulsepack {

// A key, the first generation that it signed, and its predecessor's signature on both.
struct KeyGrant {
  PublicKey key;
  std::uint64_t generation = 0;
  Signature signature;
  bool operator==(const KeyGrant&) const = default;
};

// A store's run id and signing keys.
struct RunIdentity {
  RunId run;
  std::vector<KeyGrant> keys;  // oldest first; empty if unsigned

  std::optional<PublicKey> current_key() const;
  bool has_key(const PublicKey& key) const;
  // Hands the run from `current` to `next`, starting at `generation`.
  void rotate(const SigningKey& current, const PublicKey& next, std::uint64_t generation);
  bool operator==(const RunIdentity&) const = default;
};

struct Envelope {
  RunIdentity identity;
  ByteView body;  // points into the object
};

// `key` is the identity's current key, or empty if it has none.
Bytes seal_envelope(ObjectKind kind, const RunIdentity& identity, ByteView body,
                    const std::optional<SigningKey>& key);

// Checks the hash, every grant and the signature. With `trust`, that key must be one of the run's.
Envelope open_envelope(ObjectKind kind, ByteView object, const std::optional<PublicKey>& trust);

// What a signature covers: a label for the kind of object, and then the hash of its bytes.
Bytes signed_message(ObjectKind kind, const Digest& hash);

}  // namespace pulsepack
