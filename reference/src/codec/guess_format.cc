#include "codec/guess_format.h"

#include <array>

namespace pulsepack {
namespace {

constexpr std::size_t kGuessSamples = 256;

// Whether the byte at `phase` of each four takes few values, as a float's sign and exponent do.
bool is_narrow(ByteView block, std::size_t phase) {
  const std::size_t stride = (block.size() / 4 - 1) / kGuessSamples * 4;
  std::array<std::uint16_t, 256> counts{};
  std::size_t equal_pairs = 0;
  for (std::size_t i = 0; i < kGuessSamples; ++i) equal_pairs += counts[block[i * stride + phase]]++;
  // About 5.5 bits of entropy or fewer.
  return equal_pairs * 45 > kGuessSamples * kGuessSamples / 2;
}

}  // namespace

ElementFormat guess_format(ByteView block) {
  if (block.size() <= 4 * kGuessSamples || block.size() % 2 != 0) return {};
  unsigned narrow_phases = 0;
  for (unsigned phase = 0; phase < 4; ++phase) narrow_phases |= (is_narrow(block, phase) ? 1U : 0U) << phase;

  if (narrow_phases == 0b1010) return find_dtype("BF16")->format;
  if (narrow_phases == 0b0101) return find_dtype("U16")->format;
  if (narrow_phases == 0 || narrow_phases == 0b1111 || block.size() % 4 != 0) return {};
  // The second pattern is BF16 values saved as F32. Any other gains from planes, whatever it is.
  return find_dtype(narrow_phases == 0b1000 || narrow_phases == 0b1011 ? "F32" : "U32")->format;
}

}  // namespace pulsepack
