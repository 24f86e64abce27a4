#include "codec/varint.h"

#include "base/fail.h"

namespace pulsepack {

void append_varint(Bytes& to, std::size_t value) {
  for (; value >= 0x80; value >>= 7) to.push_back(static_cast<std::uint8_t>(value | 0x80));
  to.push_back(static_cast<std::uint8_t>(value));
}

std::size_t take_varint(ByteReader& from) {
  std::size_t value = 0;
  for (unsigned shift = 0;; shift += 7) {
    const std::size_t byte = from.take_le<std::uint8_t>();
    if (shift == 14 && byte >= 0x80) fail(ErrorClass::malformed, "a varint is longer than three bytes");
    if (shift > 0 && byte == 0) fail(ErrorClass::malformed, "a varint is not in its shortest form");
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
}

}  // namespace pulsepack
