#include "base/bytes.h"

#include <charconv>

#include "base/fail.h"

namespace pulsepack {

void append(Bytes& to, ByteView bytes) { to.insert(to.end(), bytes.begin(), bytes.end()); }

ByteView ByteReader::take(std::uint64_t size) {
  if (size > rest_.size()) {
    fail(ErrorClass::malformed, "a field needs {} bytes, but only {} are left", size, rest_.size());
  }
  const ByteView taken = rest_.first(size);
  rest_ = rest_.subspan(size);
  return taken;
}

std::string to_hex(ByteView bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const std::uint8_t byte : bytes) {
    text += kDigits[byte >> 4];
    text += kDigits[byte & 15];
  }
  return text;
}

bool parse_hex(std::string_view text, MutableByteView out) {
  if (text.size() != 2 * out.size()) return false;
  for (std::size_t i = 0; i < out.size(); ++i) {
    const char* pair = text.data() + 2 * i;
    if (std::from_chars(pair, pair + 2, out[i], 16).ptr != pair + 2) return false;
  }
  return true;
}

}  // namespace pulsepack
