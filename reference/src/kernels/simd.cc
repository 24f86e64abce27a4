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
constexpr hn::Repartition<std::uint64_t, ByteTag> kLongs;
using LongVector = hn::Vec<decltype(kLongs)>;
constexpr std::size_t kLongLanes = kVectorSize / 8;
using VectorBits = hwy::UnsignedFromSize<kVectorSize / 8>;

// A prefetch cannot fault, so the place may be past the end of the data.
HWY_INLINE const void* any_address(const std::uint8_t* data, std::size_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave the array.
  return reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(data) + offset);
}

HWY_INLINE void prefetch(const std::uint8_t* data, std::size_t offset) {
  __builtin_prefetch(any_address(data, offset));
}

// Prefetches without filling the L1 cache.
HWY_INLINE void prefetch_far(const std::uint8_t* data, std::size_t offset) {
  __builtin_prefetch(any_address(data, offset), 0, 2);
}

// Prefetches what need not stay in a cache.
HWY_INLINE void prefetch_once(const std::uint8_t* data, std::size_t offset) {
  __builtin_prefetch(any_address(data, offset), 0, 0);
}

HWY_INLINE VectorBits bits_of(hn::Mask<ByteTag> mask) {
  std::array<std::uint8_t, 8> bits{};
  hn::StoreMaskBits(kBytes, mask, bits.data());
  return load_le<VectorBits>(bits.data());
}

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#include "kernels/checksum.inc"
#include "kernels/class_tile.inc"
#include "kernels/compare.inc"
#include "kernels/planes.inc"
#include "kernels/ranks.inc"
#if HWY_ARCH_X86
#include "kernels/sha256_lanes.inc"
#endif

namespace pulsepack::HWY_NAMESPACE {
namespace {

KernelSet vector_kernels(std::string_view name) {
  KernelSet set = portable_kernels();
  set.name = name;
  set.find_changes = find_changes;
  set.find_and_checksum = find_and_checksum;
  set.checksum = checksum;
  set.checksum_changed = checksum_changed;
  set.xor_bytes = xor_bytes;
  set.copy_bytes = copy_bytes;
  set.sort_into_classes = sort_into_classes;
  set.select_in_classes = select_in_classes;
  set.split_planes = split_planes;
  set.join_planes = join_planes;
#if HWY_ARCH_X86
  // On Arm, OpenSSL uses the SHA instructions.
  set.hash_leaves = hash_leaves_in_lanes;
#endif
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if (has_sha_instructions()) set.hash_messages = hash_messages_in_lanes;
#endif
  return set;
}

}  // namespace
}  // namespace pulsepack::HWY_NAMESPACE
#endif

#if HWY_ONCE
namespace pulsepack {

// The compiler detects the CPU, because merely loading Highway's library costs each process milliseconds.
std::vector<KernelSet> simd_kernels() {
  std::vector<KernelSet> sets;
#ifdef __x86_64__
  __builtin_cpu_init();
  [[maybe_unused]] const bool sse4 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  [[maybe_unused]] const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
  // `name_with_sha` is empty if hashing in vector lanes is faster than the SHA instructions.
  const auto add = [&](KernelSet set, std::string_view name_with_sha) {
    if (!name_with_sha.empty() && has_sha_instructions()) {
      sets.push_back(set);
      sets.back().hash_messages = hash_messages_sha_ni;
      sets.back().name = name_with_sha;
      sets.back().hash_leaves = hash_leaves_sha_ni;
    }
    sets.push_back(set);
  };
#if HWY_TARGETS & HWY_AVX3
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    add(N_AVX3::vector_kernels("avx512"), "");
  }
#endif
#if HWY_TARGETS & HWY_AVX2
  if (avx2) add(N_AVX2::vector_kernels("avx2"), "avx2+sha");
#endif
#if HWY_TARGETS & HWY_SSE4
  if (sse4) add(N_SSE4::vector_kernels("sse4"), "sse4+sha");
#endif
#elif HWY_ARCH_ARM_A64 && (HWY_TARGETS & HWY_NEON)
  sets.push_back(N_NEON::vector_kernels("neon"));
#endif
  return sets;
}

}  // namespace pulsepack
#endif
