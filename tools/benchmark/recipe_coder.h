// The recipes in common use, for one block. They share pulsepack's SIMD compare, XOR and XXH3.
#pragma once

#include <zstd.h>

#include <memory>

#include "base/bytes.h"
#include "codec/block.h"

namespace pulsepack::bench {

enum class Recipe {
  paper,       // narrowed gaps, new values, zstd-1, one flat SHA-256
  xor_bytes,   // XOR, zstd-1, XXH3; with no base, plain zstd-1 and XXH3
  xor_sparse,  // 16-bit gaps, XORed values, zstd-1, XXH3
};

struct RecipePatch {
  Bytes frame;  // empty if the block did not change
  std::size_t count = 0;
  unsigned gap_width = 2;
  std::uint64_t checksum = 0;
};

// One thread's contexts and buffers. The flat SHA-256 of Recipe::paper is left to the caller.
class RecipeCoder {
 public:
  explicit RecipeCoder(Recipe recipe) : recipe_(recipe) {}

  // `base` is empty for an anchor, and `width` is that of an element.
  void encode(ByteView base, ByteView block, unsigned width, RecipePatch& patch);
  void apply(const RecipePatch& patch, bool has_base, unsigned width, MutableByteView block);
  // Changes a base as the patch does that was last encoded or applied.
  void advance(const RecipePatch& patch, unsigned width, MutableByteView base) const;

 private:
  ByteView difference(ByteView base, ByteView block);
  ByteView list_changes(ByteView base, ByteView block, unsigned width, RecipePatch& patch);
  template <typename T>
  void scatter(const RecipePatch& patch, MutableByteView block) const;

  // The bits of the old value that a listed value is XORed with.
  std::uint64_t old_bits() const { return recipe_ == Recipe::paper ? 0 : ~std::uint64_t{0}; }

  Recipe recipe_;
  std::unique_ptr<ZSTD_CCtx, std::size_t (*)(ZSTD_CCtx*)> compressor_{ZSTD_createCCtx(), ZSTD_freeCCtx};
  std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> decompressor_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  std::vector<std::uint32_t> positions_ = std::vector<std::uint32_t>(kBlockSize);
  std::vector<std::uint32_t> gaps_ = std::vector<std::uint32_t>(kBlockSize);
  Bytes plain_ = Bytes(5 * kBlockSize);
  Bytes frame_ = Bytes(ZSTD_compressBound(5 * kBlockSize));
};

}  // namespace pulsepack::bench
