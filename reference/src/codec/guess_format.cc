#include "codec/guess_format.h"

#include "codec/byte_sample.h"

namespace pulsepack {
namespace {

constexpr std::size_t kGuessSamples = 256;

// Whether the byte at `phase` of each four takes few values, as a float's sign and exponent do.
bool is_narrow(ByteView block, std::size_t phase) {
  return apparent_alphabet(block.subspan(phase), block.size() / 4 / kGuessSamples * 4) < 45;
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
