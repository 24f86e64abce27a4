#include "codec/guess_format.h"

#include <algorithm>
#include "codec/byte_sample.h"

namespace pulsepack {
namespace {

constexpr std::size_t kGuessSamples = 256;

// How many values the byte at `phase` of each four takes. A float's sign and exponent take few.
std::size_t alphabet_at(ByteView block, std::size_t phase) {
  return apparent_alphabet(block.subspan(phase), block.size() / 4 / kGuessSamples * 4);
}

}  // namespace

ElementFormat guess_format(ByteView block) {
  if (block.size() <= 4 * kGuessSamples || block.size() % 2 != 0) return {};
  std::array<std::size_t, 4> alphabets{};
  unsigned narrow_phases = 0;
  for (unsigned phase = 0; phase < 4; ++phase) {
    alphabets[phase] = alphabet_at(block, phase);
    narrow_phases |= (alphabets[phase] < 45 ? 1U : 0U) << phase;
  }

  // The high byte of an F16 has two bits of the mantissa, and so takes more values than that of a BF16.
  const auto [fewest, most] = std::minmax(alphabets[1], alphabets[3]);
  if (fewest >= 20 && most < 100 && std::max(alphabets[0], alphabets[2]) > 120)
    return find_dtype("F16")->format;
  if (narrow_phases == 0b1010) return find_dtype("BF16")->format;
  if (narrow_phases == 0b0101) return find_dtype("U16")->format;
  if (narrow_phases == 0 || narrow_phases == 0b1111 || block.size() % 4 != 0) return {};
  // The second pattern is BF16 values saved as F32. Any other gains from planes, whatever it is.
  return find_dtype(narrow_phases == 0b1000 || narrow_phases == 0b1011 ? "F32" : "U32")->format;
}

}  // namespace pulsepack
