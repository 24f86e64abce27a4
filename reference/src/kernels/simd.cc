#include "kernels/simd.h"

#include "kernels/elements.h"
#include "kernels/portable.h"
#include "kernels/select_bit.h"
#include "kernels/sha256_groups.h"
#include "kernels/x86.h"

// The kernels need vectors whose size is known when compiling, and a popcount instruction.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#if HWY_TARGET & (HWY_SSE4 | HWY_AVX2 | HWY_AVX3 | HWY_NEON)
HWY_BEFORE_NAMESPACE();
namespace pulsepack::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using ByteTag = hn::ScalableTag<std::uint8_t>;
using ByteVector = hn::Vec<ByteTag>;
constexpr ByteTag kBytes;
constexpr hn::Repartition<std::uint16_t, ByteTag> kHalves;
constexpr std::size_t kVectorSize = hn::MaxLanes(kBytes);

HWY_INLINE std::uint64_t bits_of(hn::Mask<ByteTag> mask) {
  std::array<std::uint8_t, 8> bits{};
  hn::StoreMaskBits(kBytes, mask, bits.data());
  return load_le<hwy::UnsignedFromSize<kVectorSize / 8>>(bits.data());
}

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#include "kernels/classify.inc"
#include "kernels/compare.inc"
#include "kernels/planes.inc"
#include "kernels/sha256_lanes.inc"

namespace pulsepack::HWY_NAMESPACE {
namespace {

KernelSet vector_kernels(std::string_view name) {
  return {name,
          find_changes,
          rank_in_classes,
          select_in_classes,
          split_planes,
          join_planes,
          portable_kernels().checksum,
          hash_leaves_in_lanes};
}

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
#endif

#if HWY_ONCE
namespace pulsepack {

std::vector<KernelSet> simd_kernels() {
  std::vector<KernelSet> sets;
  [[maybe_unused]] const std::int64_t supported = hwy::SupportedTargets();
#ifdef __x86_64__
  // `name_with_sha` is empty if lanes outrun the SHA instructions.
  const auto add = [&](std::int64_t target, KernelSet set, std::string_view name_with_sha) {
    if ((supported & target) == 0) return;
    if (target != HWY_SSE4) set.checksum = checksum_avx2;
    if (!name_with_sha.empty() && has_sha_instructions()) {
      sets.push_back(set);
      sets.back().name = name_with_sha;
      sets.back().hash_leaves = hash_leaves_sha_ni;
    }
    sets.push_back(set);
  };
#if HWY_TARGETS & HWY_AVX3
  add(HWY_AVX3, N_AVX3::vector_kernels("avx512"), "");
#endif
#if HWY_TARGETS & HWY_AVX2
  add(HWY_AVX2, N_AVX2::vector_kernels("avx2"), "avx2+sha");
#endif
#if HWY_TARGETS & HWY_SSE4
  add(HWY_SSE4, N_SSE4::vector_kernels("sse4"), "sse4+sha");
#endif
#elif HWY_TARGETS & HWY_NEON
  if ((supported & HWY_NEON) != 0) {
    sets.push_back(N_NEON::vector_kernels("neon"));
    // OpenSSL uses Arm's SHA instructions, which outrun four lanes.
    sets.back().hash_leaves = portable_kernels().hash_leaves;
  }
#endif
  return sets;
}

}  // namespace pulsepack
#endif
