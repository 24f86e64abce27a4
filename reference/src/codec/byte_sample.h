// A quick look at how skewed some bytes are.
#pragma once

#include <array>

#include "base/bytes.h"

namespace pulsepack {

// Of how many equally likely values every `stride`-th byte seems to be drawn: from 1 to about 256.
inline std::size_t apparent_alphabet(ByteView bytes, std::size_t stride) {
  std::array<std::uint32_t, 256> counts{};
  std::size_t samples = 0;
  std::size_t equal_pairs = 0;
  for (std::size_t i = 0; i < bytes.size(); i += stride, ++samples) equal_pairs += counts[bytes[i]]++;
  return samples * samples / 2 / (equal_pairs + 1);
}

}  // namespace pulsepack
