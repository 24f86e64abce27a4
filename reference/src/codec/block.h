// The terms of spec/blocks.md that the layers above share with the codecs.
#pragma once

#include <string_view>

#include "base/bytes.h"
#include "kernels/checksum.h"

namespace pulsepack {

inline constexpr std::size_t kBlockSize = kMiB;
inline constexpr std::size_t kMaxPayloadSize = kBlockSize + 4 * kKiB;

enum class BlockEncoding : std::uint8_t { dense = 1, dense_xor = 2, overwrite = 3, residual = 4 };

constexpr bool needs_base(BlockEncoding encoding) { return encoding != BlockEncoding::dense; }

// How the encoder reads a block. A payload repeats what its decoder needs of this.
struct ElementFormat {
  std::uint8_t width = 1;           // bytes: 1, 2, 4 or 8
  std::uint8_t exponent_shift = 0;  // the position of the exponent's lowest bit
  std::uint8_t exponent_bits = 0;   // 0: no exponent
  bool sign_magnitude = false;
};

struct ChecksumPair {
  std::uint64_t base = 0;
  Xxh3 block;
};

struct Dtype {
  std::string_view name;
  unsigned bits = 0;  // of one logical element
  ElementFormat format;
};

// The safetensors dtypes. Any other is carried as plain bytes.
std::span<const Dtype> known_dtypes();
const Dtype* find_dtype(std::string_view name);

}  // namespace pulsepack
