// Treats bytes as little-endian elements whose width is known only at run time.
#pragma once

#include "base/bytes.h"

namespace pulsepack {

// Calls `action` with a zero of the unsigned type that has `width` bytes: 1, 2, 4 or 8.
template <typename Action>
decltype(auto) with_element_type(unsigned width, Action&& action) {
  if (width == 1) return action(std::uint8_t{});
  if (width == 2) return action(std::uint16_t{});
  if (width == 4) return action(std::uint32_t{});
  return action(std::uint64_t{});
}

template <typename T>
T element_at(ByteView bytes, std::size_t index) {
  return load_le<T>(bytes.data() + index * sizeof(T));
}

template <typename T>
void set_element(MutableByteView bytes, std::size_t index, T value) {
  store_le(bytes.data() + index * sizeof(T), value);
}

// From the bits of an F32, to nearest even. Every NaN becomes 0x7FC0.
constexpr std::uint16_t round_to_bf16(std::uint32_t bits) {
  const bool is_nan = (bits & 0x7FFF'FFFFU) > 0x7F80'0000U;
  return static_cast<std::uint16_t>(is_nan ? 0x7FC0U : (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}

}  // namespace pulsepack
