// The recipes in common use. They share pulsepack's blocks, threads, and SIMD compare, XOR and XXH3.
#include <zstd.h>

#include "base/fail.h"
#include "base/sha256.h"
#include "kernels/checksum.h"
#include "kernels/elements.h"
#include "kernels/kernel_set.h"
#include "method.h"

namespace pulsepack::bench {
namespace {

constexpr std::uint32_t kLongestGap = 0xFFFF;

struct Patch {
  Bytes frame;  // empty if the block did not change
  std::size_t count = 0;
  unsigned gap_width = 2;
  std::uint64_t checksum = 0;
};

// One thread's contexts and buffers.
class RecipeCoder {
 public:
  explicit RecipeCoder(Recipe recipe) : recipe_(recipe) {}

  void encode(ByteView base, ByteView block, unsigned width, Patch& patch) {
    const ByteView plain =
        recipe_ == Recipe::xor_bytes ? difference(base, block) : list_changes(base, block, width, patch);
    if (recipe_ != Recipe::paper) patch.checksum = checksum(block);
    patch.frame.clear();
    if (plain.empty()) return;
    const std::size_t size =
        ZSTD_compressCCtx(compressor_.get(), frame_.data(), frame_.size(), plain.data(), plain.size(), 1);
    append(patch.frame, ByteView(frame_).first(expect_size(size)));
  }

  void apply(const Patch& patch, bool has_base, unsigned width, MutableByteView block) {
    if (patch.frame.empty()) return;
    const MutableByteView plain = has_base ? plain_ : block;
    expect_size(ZSTD_decompressDCtx(decompressor_.get(), plain.data(), plain.size(), patch.frame.data(),
                                    patch.frame.size()));
    if (recipe_ != Recipe::xor_bytes) {
      with_element_type(width, [&]<typename T>(T) { scatter<T>(patch, block); });
    } else if (has_base) {
      kernels().xor_bytes(block, plain, block.data());
    }
    if (recipe_ != Recipe::paper && checksum(block) != patch.checksum) {
      fail(ErrorClass::mismatch, "a baseline's block does not match its checksum");
    }
  }

 private:
  static std::size_t expect_size(std::size_t result) {
    if (ZSTD_isError(result) != 0) fail(ErrorClass::mismatch, "zstd: {}", ZSTD_getErrorName(result));
    return result;
  }

  ByteView difference(ByteView base, ByteView block) {
    if (base.empty()) return block;
    if (std::memcmp(base.data(), block.data(), block.size()) == 0) return {};
    kernels().xor_bytes(base, block, plain_.data());
    return ByteView(plain_).first(block.size());
  }

  // All gaps, then all values.
  ByteView list_changes(ByteView base, ByteView block, unsigned width, Patch& patch) {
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
        set_element(values, i,
                    static_cast<T>(element_at<T>(block, at) ^ (element_at<T>(base, at) & old_bits)));
      }
    });
    return plain;
  }

  template <typename T>
  void scatter(const Patch& patch, MutableByteView block) const {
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

class Baseline final : public Method {
 public:
  Baseline(Recipe recipe, ThreadPool& pool) : recipe_(recipe), pool_(pool) {
    for (unsigned i = 0; i < pool.size(); ++i) coders_.emplace_back(recipe);
  }

  std::uint64_t encode(Snapshot* base, Snapshot& target) override {
    has_base_ = base != nullptr;
    patches_.resize(target.layout().block_count());
    digest_ = pass(target, [&](unsigned worker, std::uint64_t i) {
      coders_[worker].encode(has_base_ ? base->block(i) : ByteView(), target.block(i),
                             target.format_of(i).width, patches_[i]);
    });
    std::uint64_t size = 0;
    for (const Patch& patch : patches_) size += patch.frame.size();
    return size;
  }

  void apply(Snapshot& weights) override {
    const Digest digest = pass(weights, [&](unsigned worker, std::uint64_t i) {
      coders_[worker].apply(patches_[i], has_base_, weights.format_of(i).width, weights.block(i));
    });
    if (digest != digest_) fail(ErrorClass::mismatch, "a baseline's result does not match its SHA-256");
  }

 private:
  // The flat hash takes each block right after `task`, while it is in cache.
  Digest pass(Snapshot& result, const ThreadPool::Task& task) {
    if (recipe_ != Recipe::paper) {
      pool_.for_each(patches_.size(), task);
      return {};
    }
    Sha256 hash;
    pool_.for_each_ordered(patches_.size(), task, [&](std::uint64_t i) { hash.update(result.block(i)); });
    return hash.finish();
  }

  Recipe recipe_;
  ThreadPool& pool_;
  std::vector<RecipeCoder> coders_;
  std::vector<Patch> patches_;
  bool has_base_ = false;
  Digest digest_;
};

}  // namespace

std::unique_ptr<Method> make_baseline(Recipe recipe, Workers& workers) {
  return std::make_unique<Baseline>(recipe, workers.pool());
}

}  // namespace pulsepack::bench
