// SHA-256 of many leaves, or other messages, at once.
#pragma once

#include "base/bytes.h"

namespace pulsepack {

inline constexpr std::size_t kLeafSize = 64 * kKiB;

// Cuts `bytes` into leaves, of which the last may be short, and sets out[i] to SHA-256(leaf i || 0x00).
// `out` has one digest for each leaf.
// Hashing leaves the memory system idle, so `upcoming` may be fetched into cache meanwhile.
void hash_leaves(ByteView bytes, std::span<Digest> out, ByteView upcoming = {});

// Faster than one after another, and fastest for sixteen or more.
std::vector<Digest> sha256_of_each(std::span<const ByteView> messages);

}  // namespace pulsepack
