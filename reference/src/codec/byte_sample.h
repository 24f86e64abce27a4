// Estimates the entropy of bytes from a sample.
#pragma once

#include <array>

#include "base/bytes.h"

namespace pulsepack {

// The effective number of distinct values among every `stride`-th byte, from 1 to about 256. It is the
// inverse of the chance that two samples are equal.
inline std::size_t apparent_alphabet(ByteView bytes, std::size_t stride) {
  std::array<std::uint32_t, 256> counts{};
  std::size_t samples = 0;
  std::size_t equal_pairs = 0;
  for (std::size_t i = 0; i < bytes.size(); i += stride, ++samples) equal_pairs += counts[bytes[i]]++;
  return samples * samples / 2 / (equal_pairs + 1);
}

}  // namespace pulsepack
