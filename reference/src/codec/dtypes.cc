#include <algorithm>
#include <array>

#include "codec/block.h"

namespace pulsepack {
namespace {

constexpr ElementFormat integer(std::uint8_t width) { return {width, 0, 0, false}; }

constexpr ElementFormat floating(std::uint8_t width, std::uint8_t exponent_bits) {
  return {width, static_cast<std::uint8_t>(8 * width - 1 - exponent_bits), exponent_bits, true};
}

// F4 and F6 have no agreed bit order, so they are compared as bytes.
constexpr auto kDtypes = std::to_array<Dtype>({
    {"BF16", 16, floating(2, 8)},
    {"F32", 32, floating(4, 8)},
    {"F16", 16, floating(2, 5)},
    {"F64", 64, floating(8, 11)},
    {"C64", 64, floating(4, 8)},
    {"F8_E4M3", 8, floating(1, 4)},
    {"F8_E5M2", 8, floating(1, 5)},
    {"F8_E4M3FNUZ", 8, floating(1, 4)},
    {"F8_E5M2FNUZ", 8, floating(1, 5)},
    {"F8_E8M0", 8, integer(1)},
    {"F4", 4, integer(1)},
    {"F6_E2M3", 6, integer(1)},
    {"F6_E3M2", 6, integer(1)},
    {"BOOL", 8, integer(1)},
    {"U8", 8, integer(1)},
    {"I8", 8, integer(1)},
    {"U16", 16, integer(2)},
    {"I16", 16, integer(2)},
    {"U32", 32, integer(4)},
    {"I32", 32, integer(4)},
    {"U64", 64, integer(8)},
    {"I64", 64, integer(8)},
});

}  // namespace

std::span<const Dtype> known_dtypes() { return kDtypes; }

const Dtype* find_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDtypes, name, &Dtype::name);
  return found == kDtypes.end() ? nullptr : found;
}

}  // namespace pulsepack
