#include "loco/arithmetic.h"

#include <cfenv>

#include "base/fail.h"
#include "base/text.h"
#include "kernels/kernel_set.h"

namespace pulsepack::loco {
namespace {

constexpr std::array<std::string_view, 5> kGateNames = {"bf16", "f16", "f8_e4m3", "f8_e5m2", "everything"};

// Rounds to nearest and keeps subnormals while it lives. PyTorch, for one, can make a thread flush them.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_{};
};

constexpr Cast make_cast(int mantissa_bits, int lowest_exponent, std::uint32_t largest_code) {
  const int shift = 23 - mantissa_bits;
  const auto biased = static_cast<std::uint32_t>(127 + lowest_exponent);
  return {shift, biased << 23, (biased - 1) << mantissa_bits, (biased + static_cast<unsigned>(shift)) << 23,
          largest_code + 1};
}

std::uint32_t magnitude_of(float value) { return std::bit_cast<std::uint32_t>(value) & ~kSignBit; }

std::uint32_t code_of(float value, const Cast& cast) {
  const std::uint32_t sign = std::bit_cast<std::uint32_t>(value) & kSignBit;
  const std::uint32_t magnitude = magnitude_of(value);
  if (magnitude < cast.smallest_normal) {
    const float aligned = std::bit_cast<float>(magnitude) + std::bit_cast<float>(cast.subnormal_ruler);
    return sign | (std::bit_cast<std::uint32_t>(aligned) - cast.subnormal_ruler);
  }
  const std::uint32_t half = (1U << (cast.shift - 1)) - 1 + (magnitude >> cast.shift & 1);
  return sign | std::min(((magnitude + half) >> cast.shift) - cast.rebias, cast.overflow);
}

}  // namespace

std::string_view name_of(Gate gate) { return kGateNames.at(static_cast<std::size_t>(gate) - 1); }

Gate gate_named(std::string_view name) {
  const auto* found = std::ranges::find(kGateNames, name);
  if (found == kGateNames.end()) {
    fail(ErrorClass::usage, "there is no gate {}; choose bf16, f16, f8_e4m3, f8_e5m2 or everything",
         quote(name));
  }
  return static_cast<Gate>(found - kGateNames.begin() + 1);
}

std::optional<Cast> cast_of(Gate gate) {
  switch (gate) {
    case Gate::bf16:
      return make_cast(7, -126, 0x7F7F);
    case Gate::f16:
      return make_cast(10, -14, 0x7BFF);
    case Gate::f8_e4m3:
      return make_cast(3, -6, 0x7E);
    case Gate::f8_e5m2:
      return make_cast(2, -14, 0x7B);
    case Gate::everything:
      return std::nullopt;
  }
  fail(ErrorClass::usage, "there is no gate {}", static_cast<int>(gate));
}

GateOutcome gate_from(const GateJob& job, std::uint32_t first, GateOutcome so_far) {
  for (std::uint32_t i = first; i < job.size; ++i) {
    const float theta = job.theta[i];
    const float update = job.error[i] + (theta - job.local[i]);
    const bool sent = !job.cast || code_of(theta, *job.cast) != code_of(theta - update, *job.cast);
    so_far.finite &= magnitude_of(update) < kInfinityBits;
    job.kept[i] = sent ? 0.0F : update;
    job.positions[so_far.count] = i;
    job.values[so_far.count] = update;
    so_far.count += sent ? 1 : 0;
  }
  return so_far;
}

bool step_from(const StepJob& job, std::uint32_t first) {
  const auto [lr, mu, divisor] = job.settings;
  bool finite = true;
  for (std::uint32_t i = first; i < job.size; ++i) {
    const float gradient = job.sum[i] / static_cast<float>(divisor);
    const float momentum = mu * job.momentum[i] + gradient;
    const float theta = job.theta[i] - lr * (gradient + mu * momentum);
    // A momentum that is not finite makes theta not finite, so checking theta is enough.
    finite &= magnitude_of(theta) < kInfinityBits;
    job.new_momentum[i] = momentum;
    job.new_theta[i] = theta;
  }
  return finite;
}

GateOutcome run_gate(const GateJob& job) {
  const DefaultFloatMode mode;
  const auto vectors = vector_arithmetic(kernels().name);
  return vectors ? vectors->gate(job) : gate_from(job, 0, {});
}

bool run_step(const StepJob& job) {
  const DefaultFloatMode mode;
  const auto vectors = vector_arithmetic(kernels().name);
  return vectors ? vectors->step(job) : step_from(job, 0);
}

void add_entries(std::span<const std::uint32_t> positions, std::span<const float> values, float* sum) {
  const DefaultFloatMode mode;
  for (std::size_t i = 0; i < positions.size(); ++i) sum[positions[i]] += values[i];
}

}  // namespace pulsepack::loco
