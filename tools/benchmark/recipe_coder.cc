#include "recipe_coder.h"

#include "base/fail.h"
#include "kernels/checksum.h"
#include "kernels/elements.h"
#include "kernels/kernel_set.h"

namespace pulsepack::bench {
namespace {

constexpr std::uint32_t kLongestGap = 0xFFFF;

std::size_t expect_size(std::size_t result) {
  if (ZSTD_isError(result) != 0) fail(ErrorClass::mismatch, "zstd: {}", ZSTD_getErrorName(result));
  return result;
}

}  // namespace

void RecipeCoder::encode(ByteView base, ByteView block, unsigned width, RecipePatch& patch) {
  const ByteView plain =
      recipe_ == Recipe::xor_bytes ? difference(base, block) : list_changes(base, block, width, patch);
  if (recipe_ != Recipe::paper) patch.checksum = checksum(block);
  patch.frame.clear();
  if (plain.empty()) return;
  const std::size_t size =
      ZSTD_compressCCtx(compressor_.get(), frame_.data(), frame_.size(), plain.data(), plain.size(), 1);
  append(patch.frame, ByteView(frame_).first(expect_size(size)));
}

void RecipeCoder::apply(const RecipePatch& patch, bool has_base, unsigned width, MutableByteView block) {
  if (patch.frame.empty()) return;
  const MutableByteView plain = has_base ? plain_ : block;
  expect_size(ZSTD_decompressDCtx(decompressor_.get(), plain.data(), plain.size(), patch.frame.data(),
                                  patch.frame.size()));
  if (has_base) advance(patch, width, block);
  if (recipe_ != Recipe::paper && checksum(block) != patch.checksum) {
    fail(ErrorClass::mismatch, "a baseline's block does not match its checksum");
  }
}

void RecipeCoder::advance(const RecipePatch& patch, unsigned width, MutableByteView base) const {
  if (patch.frame.empty()) return;
  if (recipe_ == Recipe::xor_bytes) return kernels().xor_bytes(base, plain_, base.data());
  with_element_type(width, [&]<typename T>(T) { scatter<T>(patch, base); });
}

ByteView RecipeCoder::difference(ByteView base, ByteView block) {
  if (base.empty()) return block;
  if (std::memcmp(base.data(), block.data(), block.size()) == 0) return {};
  kernels().xor_bytes(base, block, plain_.data());
  return ByteView(plain_).first(block.size());
}

// All gaps, then all values.
ByteView RecipeCoder::list_changes(ByteView base, ByteView block, unsigned width, RecipePatch& patch) {
  const std::size_t found = kernels().find_changes(base, block, width, positions_.data());
  std::size_t count = 0;
  std::uint32_t next = 0;
  std::uint32_t widest = 0;
  for (const std::uint32_t position : IndexList(positions_).first(found)) {
    // A gap that 16 bits cannot hold is bridged by listing an unchanged element.
    for (; recipe_ == Recipe::xor_sparse && position - next > kLongestGap; next += kLongestGap + 1) {
      gaps_[count++] = kLongestGap;
    }
    widest |= gaps_[count++] = position - next;
    next = position + 1;
  }
  patch.count = count;
  if (recipe_ == Recipe::paper) patch.gap_width = widest > kLongestGap ? 4 : widest > 0xFF ? 2 : 1;

  const MutableByteView plain = MutableByteView(plain_).first(count * (patch.gap_width + width));
  const ConstIndexList gaps = IndexList(gaps_).first(count);
  with_element_type(patch.gap_width, [=]<typename T>(T) {
    for (std::size_t i = 0; i < count; ++i) set_element(plain, i, static_cast<T>(gaps[i]));
  });
  const MutableByteView values = plain.subspan(count * patch.gap_width);
  with_element_type(width, [=, old_bits = old_bits()]<typename T>(T) {
    for (std::size_t i = 0, at = 0; i < count; ++i, ++at) {
      at += gaps[i];
      set_element(values, i, static_cast<T>(element_at<T>(block, at) ^ (element_at<T>(base, at) & old_bits)));
    }
  });
  return plain;
}

template <typename T>
void RecipeCoder::scatter(const RecipePatch& patch, MutableByteView block) const {
  const ByteView gaps = plain_;
  const ByteView values = gaps.subspan(patch.count * patch.gap_width);
  with_element_type(patch.gap_width, [=, count = patch.count, old_bits = old_bits()]<typename Gap>(Gap) {
    for (std::size_t i = 0, at = 0; i < count; ++i, ++at) {
      at += element_at<Gap>(gaps, i);
      set_element(block, at,
                  static_cast<T>(element_at<T>(values, i) ^ (element_at<T>(block, at) & old_bits)));
    }
  });
}

}  // namespace pulsepack::bench
