// Redoes the sizes, hashes and signatures of mutated input, as a hostile writer that owns the keys would.
// Whatever cannot be taken apart stays as it is.
#pragma once

#include <map>

#include "format/envelope.h"

namespace pulsepack::fuzz {

struct Sealed {
  Bytes bytes;
  std::optional<PublicKey> trust;  // empty if unsigned
};

using StoreObjects = std::map<std::string, Bytes>;

// An input's first byte says whether the rest is resealed. Damage has to be fuzzed too.
inline bool wants_resealing(std::uint8_t first_byte) { return first_byte != 0; }

// Keeps the run and the generations of up to four keys, and signs with keys of its own.
Sealed reseal_envelope(ObjectKind kind, ByteView object, const std::function<void(Bytes&)>& edit_body = {});

Sealed reseal_delta_file(ByteView file);

// Covers all that the chain leads to, and the digests of manifests. Returns the key to trust.
std::optional<PublicKey> reseal_store(StoreObjects& objects);

}  // namespace pulsepack::fuzz
