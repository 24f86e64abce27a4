// The arithmetic of the residual encoding: elements as integers in the order of their values.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace pulsepack {

// Computes and applies the difference between two elements whose lowest `shift` bits are equal.
template <typename T>
class StepScale {
 public:
  constexpr StepScale(bool is_float, unsigned shift)
      : magnitude_bits_(is_float ? static_cast<T>(kMax >> 1 >> shift << shift) : T{0}), shift_(shift) {}

  // A step times 2^shift, wrapped.
  T distance(T from, T to) const { return static_cast<T>(unfold(to) - unfold(from)); }
  // The signed difference in units of 2^shift, wrapped to the smallest magnitude.
  std::int64_t step(T from, T to) const {
    return static_cast<std::make_signed_t<T>>(distance(from, to)) >> shift_;
  }
  constexpr T advance(T from, std::uint64_t step) const {
    return unfold(static_cast<T>(unfold(from) + (step << shift_)));
  }

 private:
  static constexpr T kMax = std::numeric_limits<T>::max();

  // Inverts the magnitude of a negative float. It is its own inverse.
  constexpr T unfold(T value) const {
    const auto sign = static_cast<T>(static_cast<std::make_signed_t<T>>(value) >> (8 * sizeof(T) - 1));
    return value ^ (sign & magnitude_bits_);
  }

  T magnitude_bits_;
  unsigned shift_;
};

constexpr std::uint64_t size_of_step(std::int64_t step) {
  return step < 0 ? 0 - static_cast<std::uint64_t>(step) : static_cast<std::uint64_t>(step);
}

// The fields of the last class with changes, against which those of the next are coded.
struct ClassContext {
  std::uint32_t count = 0;
  std::uint32_t large = 0;
  unsigned mode = 0;  // 0: the ranks are a subset; otherwise a gap list of order mode - 1
  unsigned shift = 0;

  unsigned count_order() const { return static_cast<unsigned>(std::bit_width(count)); }
  unsigned large_order() const { return static_cast<unsigned>(std::bit_width(large / 2)); }
};

// The fixed orders of a class's other fields, and the width of the number of classes.
inline constexpr unsigned kModeOrder = 1;
inline constexpr unsigned kSkippedOrder = 3;
inline constexpr unsigned kShiftOrder = 0;
inline constexpr unsigned kClassCountBits = 4;

inline constexpr std::uint32_t kSignsAtOnce = 56;

}  // namespace pulsepack
