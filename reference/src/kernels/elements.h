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

}  // namespace pulsepack
