// The kernels that Highway compiles for each instruction set. The build forbids fused multiply-adds here.
#include "loco/arithmetic.h"

#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "loco/vector_arithmetic.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#if HWY_TARGET & (HWY_SSE4 | HWY_AVX2 | HWY_AVX3 | HWY_NEON)
HWY_BEFORE_NAMESPACE();
namespace pulsepack::loco::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<std::int32_t> kWords;
constexpr auto kLanes = static_cast<std::uint32_t>(hn::MaxLanes(kFloats));
static_assert(kLanes <= kEntrySlack);
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Words = hn::Vec<hn::ScalableTag<std::int32_t>>;

HWY_INLINE Words words(std::uint32_t value) { return hn::Set(kWords, static_cast<std::int32_t>(value)); }
HWY_INLINE Words magnitudes(Floats values) { return hn::And(hn::BitCast(kWords, values), words(~kSignBit)); }
HWY_INLINE bool all_finite(Words largest) {
  return hn::AllTrue(kWords, hn::Lt(largest, words(kInfinityBits)));
}

HWY_INLINE Words codes(Floats values, const Cast& cast) {
  const Words magnitude = magnitudes(values);
  const Words ruler = words(cast.subnormal_ruler);
  const Floats aligned = hn::Add(hn::BitCast(kFloats, magnitude), hn::BitCast(kFloats, ruler));
  const Words subnormal = hn::Sub(hn::BitCast(kWords, aligned), ruler);
  const Words odd = hn::And(hn::ShiftRightSame(magnitude, cast.shift), words(1));
  const Words raised = hn::Add(hn::Add(magnitude, words((1U << (cast.shift - 1)) - 1)), odd);
  const Words normal =
      hn::Min(hn::Sub(hn::ShiftRightSame(raised, cast.shift), words(cast.rebias)), words(cast.overflow));
  return hn::Or(hn::And(hn::BitCast(kWords, values), words(kSignBit)),
                hn::IfThenElse(hn::Lt(magnitude, words(cast.smallest_normal)), subnormal, normal));
}

GateOutcome gate(const GateJob& given) {
  const GateJob job = given;  // a copy stays in registers across the stores
  Words largest = hn::Zero(kWords);
  std::size_t count = 0;
  Words positions = hn::Iota(kWords, 0);
  std::uint32_t i = 0;
  for (; i + kLanes <= job.size; i += kLanes, positions = hn::Add(positions, words(kLanes))) {
    const Floats theta = hn::LoadU(kFloats, job.theta + i);
    const Floats update =
        hn::Add(hn::LoadU(kFloats, job.error + i), hn::Sub(theta, hn::LoadU(kFloats, job.local + i)));
    const auto sent = job.cast ? hn::Ne(codes(theta, *job.cast), codes(hn::Sub(theta, update), *job.cast))
                               : hn::FirstN(kWords, kLanes);
    const auto sent_floats = hn::RebindMask(kFloats, sent);
    largest = hn::Max(largest, magnitudes(update));
    hn::StoreU(hn::IfThenZeroElse(sent_floats, update), kFloats, job.kept + i);
    hn::StoreU(hn::Compress(positions, sent), kWords, reinterpret_cast<std::int32_t*>(job.positions + count));
    hn::StoreU(hn::Compress(update, sent_floats), kFloats, job.values + count);
    count += hn::CountTrue(kWords, sent);
  }
  return gate_from(given, i, {count, all_finite(largest)});
}

bool step(const StepJob& given) {
  const StepJob job = given;
  const Floats lr = hn::Set(kFloats, job.settings.lr);
  const Floats mu = hn::Set(kFloats, job.settings.mu);
  const Floats divisor = hn::Set(kFloats, static_cast<float>(job.settings.divisor));
  Words largest = hn::Zero(kWords);
  std::uint32_t i = 0;
  for (; i + kLanes <= job.size; i += kLanes) {
    const Floats gradient = hn::Div(hn::LoadU(kFloats, job.sum + i), divisor);
    const Floats momentum = hn::Add(hn::Mul(mu, hn::LoadU(kFloats, job.momentum + i)), gradient);
    const Floats theta =
        hn::Sub(hn::LoadU(kFloats, job.theta + i), hn::Mul(lr, hn::Add(gradient, hn::Mul(mu, momentum))));
    largest = hn::Max(largest, magnitudes(theta));
    hn::StoreU(momentum, kFloats, job.new_momentum + i);
    hn::StoreU(theta, kFloats, job.new_theta + i);
  }
  return step_from(given, i) && all_finite(largest);
}

}  // namespace
}  // namespace pulsepack::loco::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace pulsepack::loco {

std::optional<VectorArithmetic> vector_arithmetic([[maybe_unused]] std::string_view kernel_set) {
#if HWY_TARGETS & HWY_AVX3
  if (kernel_set.starts_with("avx512")) return VectorArithmetic{N_AVX3::gate, N_AVX3::step};
#endif
#if HWY_TARGETS & HWY_AVX2
  if (kernel_set.starts_with("avx2")) return VectorArithmetic{N_AVX2::gate, N_AVX2::step};
#endif
#if HWY_TARGETS & HWY_SSE4
  if (kernel_set.starts_with("sse4")) return VectorArithmetic{N_SSE4::gate, N_SSE4::step};
#endif
#if HWY_ARCH_ARM_A64 && (HWY_TARGETS & HWY_NEON)
  if (kernel_set.starts_with("neon")) return VectorArithmetic{N_NEON::gate, N_NEON::step};
#endif
  return std::nullopt;
}

}  // namespace pulsepack::loco
#endif
