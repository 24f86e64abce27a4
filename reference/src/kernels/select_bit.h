// Finds the n-th set bit of a word without pdep, which Arm lacks and older AMD cores run slowly.
#pragma once

#include <array>
#include <cstdint>

namespace pulsepack {

// Entry [byte][n] is the position of the byte's set bit number n.
inline constexpr auto kSelectInByte = [] {
  std::array<std::array<std::uint8_t, 8>, 256> table{};
  for (unsigned byte = 0; byte < 256; ++byte) {
    unsigned seen = 0;
    for (std::uint8_t bit = 0; bit < 8; ++bit) {
      if ((byte >> bit & 1) != 0) table[byte][seen++] = bit;
    }
  }
  return table;
}();

// `word` has more than `n` set bits.
inline unsigned select_bit(std::uint64_t word, unsigned n) {
  constexpr std::uint64_t kOnes = 0x0101010101010101;
  std::uint64_t counts = word - (word >> 1 & 0x55 * kOnes);
  counts = (counts & 0x33 * kOnes) + (counts >> 2 & 0x33 * kOnes);
  // Byte i of `totals` counts the set bits in bytes 0 to i.
  const std::uint64_t totals = ((counts + (counts >> 4)) & 0x0F * kOnes) * kOnes;
  const std::uint64_t passed = (((n | 0x80) * kOnes - totals) >> 7) & kOnes;
  const auto shift = static_cast<unsigned>(passed * kOnes >> 56) * 8;
  return shift + kSelectInByte[word >> shift & 0xFF][n - (totals << 8 >> shift & 0xFF)];
}

}  // namespace pulsepack
