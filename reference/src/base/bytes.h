// Views of bytes and little-endian integers at any alignment.
#pragma once

#include <bit>
#include <cstring>
#include <string_view>

#include "pulsepack/types.h"

namespace pulsepack {

static_assert(std::endian::native == std::endian::little, "pulsepack needs a little-endian machine");

inline constexpr std::uint64_t kKiB = 1024;
inline constexpr std::uint64_t kMiB = 1024 * kKiB;
inline constexpr std::uint64_t kGiB = 1024 * kMiB;

inline ByteView bytes_of(std::string_view text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

inline std::string_view text_of(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <typename T>
T load_le(const std::uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
void store_le(std::uint8_t* to, T value) {
  std::memcpy(to, &value, sizeof(T));
}

void append(Bytes& to, ByteView bytes);

template <typename T>
void append_le(Bytes& to, T value) {
  append(to, {reinterpret_cast<const std::uint8_t*>(&value), sizeof(T)});
}

constexpr std::uint64_t divide_up(std::uint64_t value, std::uint64_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

// Takes fields off the front of untrusted bytes; running out of them is `malformed`.
class ByteReader {
 public:
  explicit ByteReader(ByteView bytes) : rest_(bytes) {}

  ByteView take(std::uint64_t size);
  template <typename T>
  T take_le() {
    return load_le<T>(take(sizeof(T)).data());
  }
  ByteView rest() const { return rest_; }

 private:
  ByteView rest_;
};

}  // namespace pulsepack
