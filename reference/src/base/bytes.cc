#include "base/bytes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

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

std::string to_hex(ByteView bytes) { return fmt::format("{:02x}", fmt::join(bytes, "")); }

bool parse_hex(std::string_view text, MutableByteView out) {
  if (text.size() != 2 * out.size()) return false;
  for (std::size_t i = 0; i < out.size(); ++i) {
    const char* pair = text.data() + 2 * i;
    if (std::from_chars(pair, pair + 2, out[i], 16).ptr != pair + 2) return false;
  }
  return true;
}

}  // namespace pulsepack
