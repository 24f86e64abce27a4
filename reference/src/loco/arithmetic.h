// The gate and the outer step on one block, once for each instruction set. All sets give the same bits.
#pragma once

#include "pulsepack/loco.h"

namespace pulsepack::loco {

inline constexpr std::uint32_t kSignBit = 0x80000000;
inline constexpr std::uint32_t kInfinityBits = 0x7F800000;
// A kernel may write this many elements past the entries that it finds.
inline constexpr std::size_t kEntrySlack = 16;

// How to round the bits of a binary32 magnitude to the code of a narrower format.
struct Cast {
  int shift = 0;                      // the mantissa bits that go
  std::uint32_t smallest_normal = 0;  // of the format, as binary32 bits
  std::uint32_t rebias = 0;
  std::uint32_t subnormal_ruler = 0;  // the power of two whose last place is the format's smallest subnormal
  std::uint32_t overflow = 0;         // the code after that of the largest finite value
};

struct GateJob {
  const float* theta = nullptr;
  const float* local = nullptr;
  const float* error = nullptr;
  std::uint32_t size = 0;
  std::optional<Cast> cast;  // empty: everything passes
  float* kept = nullptr;     // may be `error`
  std::uint32_t* positions = nullptr;
  float* values = nullptr;
};

struct GateOutcome {
  std::size_t count = 0;
  bool finite = true;
};

struct StepJob {
  const float* theta = nullptr;
  const float* momentum = nullptr;
  const float* sum = nullptr;
  std::uint32_t size = 0;
  OuterSettings settings;
  float* new_theta = nullptr;     // may be `theta`
  float* new_momentum = nullptr;  // may be `momentum`
};

std::optional<Cast> cast_of(Gate gate);

// These three use the instruction set of kernels(), and are exact whatever floating-point mode the thread
// has.
GateOutcome run_gate(const GateJob& job);
// False if a result is not finite.
bool run_step(const StepJob& job);
void add_entries(std::span<const std::uint32_t> positions, std::span<const float> values, float* sum);

// Plain C++ for the elements from `first` on, which also finishes what does not fill a vector.
GateOutcome gate_from(const GateJob& job, std::uint32_t first, GateOutcome so_far);
bool step_from(const StepJob& job, std::uint32_t first);

struct VectorArithmetic {
  GateOutcome (*gate)(const GateJob& job);
  bool (*step)(const StepJob& job);
};

// Empty if the kernel set of this name has no vectors.
std::optional<VectorArithmetic> vector_arithmetic(std::string_view kernel_set);

}  // namespace pulsepack::loco
