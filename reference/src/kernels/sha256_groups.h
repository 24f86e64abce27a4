// What the kernels that hash several leaves at once share: the constants of FIPS 180-4, and prefetching.
#pragma once

#include <array>

#include "kernels/leaf_hash.h"

namespace pulsepack {

inline constexpr std::size_t kShaBlockSize = 64;

inline constexpr std::array<std::uint32_t, 8> kShaInitialState{
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};

inline constexpr std::array<std::uint32_t, 64> kShaRoundConstants{
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

// A message of which some whole blocks may be hashed already.
struct ShaMessage {
  ByteView rest;
  std::uint64_t size = rest.size();
  std::array<std::uint32_t, 8> state = kShaInitialState;
};

// The leaf's label (0x00), then the padding: a one bit, zeros, and the big-endian length in bits.
inline constexpr auto kLeafTrailer = [] {
  std::array<std::uint8_t, kShaBlockSize> block{0x00, 0x80};
  constexpr std::uint64_t kBits = 8 * (kLeafSize + 1);
  for (std::size_t i = 0; i < 8; ++i)
    block[kShaBlockSize - 1 - i] = static_cast<std::uint8_t>(kBits >> (8 * i));
  return block;
}();

// Prefetches the share of `upcoming` for offset `at` of `leaves` leaves. Calls for all offsets cover it
// whole. Unless it is inlined early, GCC takes it for a function without effect, and drops the call.
__attribute__((always_inline)) inline void fetch_upcoming(const std::uint8_t* upcoming, std::size_t at,
                                                          std::size_t leaves) {
  for (std::size_t i = 0; i < leaves; ++i)
    __builtin_prefetch(upcoming + at * leaves + i * kShaBlockSize, 0, 2);
}

}  // namespace pulsepack
