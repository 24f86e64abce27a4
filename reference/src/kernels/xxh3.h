// The checksum kernels. Each file that includes this compiles xxHash's code for its own instruction set.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace pulsepack {
namespace {

inline std::uint64_t xxh3(ByteView bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

inline ChecksumPair xxh3_in_step(ByteView base, ByteView block, const PieceVisitor& visit) {
  constexpr std::size_t kPieceSize = 8 * kKiB;
  XXH3_state_t of_base{};
  XXH3_state_t of_block{};
  XXH3_64bits_reset(&of_base);
  XXH3_64bits_reset(&of_block);
  for (std::size_t at = 0; at < block.size(); at += kPieceSize) {
    const std::size_t size = std::min(kPieceSize, block.size() - at);
    XXH3_64bits_update(&of_base, &base[at], size);
    XXH3_64bits_update(&of_block, &block[at], size);
    visit(at, size);
  }
  return {XXH3_64bits_digest(&of_base), XXH3_64bits_digest(&of_block)};
}

}  // namespace
}  // namespace pulsepack
