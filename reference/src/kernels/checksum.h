// XXH3, the checksum of blocks.
#pragma once

#include "pulsepack/types.h"

namespace pulsepack {

// Both widths of XXH3 with seed 0, which come out of one pass.
struct Xxh3 {
  std::uint64_t checksum = 0;           // XXH3-64
  std::array<std::uint8_t, 16> wide{};  // XXH3-128, big-endian
  bool operator==(const Xxh3&) const = default;
};

// On the widest instruction set that the machine has.
Xxh3 xxh3_of(ByteView bytes);
inline std::uint64_t checksum(ByteView bytes) { return xxh3_of(bytes).checksum; }

}  // namespace pulsepack
