#include "stats/elements.h"

#include <cmath>

#include "kernels/elements.h"
#include "kernels/kernel_set.h"

namespace pulsepack {
namespace {

// A float without its sign is an integer that rises with the float's magnitude.
class FloatType {
 public:
  explicit FloatType(const Dtype& dtype)
      : shift_(dtype.format.exponent_shift),
        sign_(std::uint64_t{1} << (dtype.bits - 1)),
        negative_zero_is_nan_(dtype.name.ends_with("FNUZ")),
        bias_((1 << (dtype.format.exponent_bits - 1)) - (negative_zero_is_nan_ ? 0 : 1)),
        finite_end_(sign_ - (negative_zero_is_nan_     ? 0
                             : dtype.name == "F8_E4M3" ? 1
                                                       : std::uint64_t{1} << shift_)) {}

  std::uint64_t magnitude(std::uint64_t bits) const { return bits & (sign_ - 1); }
  bool is_finite(std::uint64_t bits) const {
    return magnitude(bits) < finite_end_ && !(negative_zero_is_nan_ && bits == sign_);
  }

  // Class 0 is zero, then comes one for each power of two, subnormal ones too, and the last is not finite.
  std::size_t class_count() const { return shift_ + (sign_ >> shift_) + 1; }
  std::size_t class_of(std::uint64_t bits) const {
    if (!is_finite(bits)) return class_count() - 1;
    const std::uint64_t exponent = magnitude(bits) >> shift_;
    return exponent != 0 ? shift_ + exponent : std::bit_width(magnitude(bits));
  }
  int exponent_of_class(std::size_t index) const { return static_cast<int>(index) - shift_ - bias_; }

  std::uint64_t first_magnitude_above(double threshold) const {
    std::uint64_t low = 0;
    for (std::uint64_t high = finite_end_; low < high;) {
      const std::uint64_t middle = low + (high - low) / 2;
      if (value_of(middle) > threshold) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

 private:
  double value_of(std::uint64_t magnitude) const {
    const std::uint64_t scale = std::max<std::uint64_t>(magnitude >> shift_, 1);
    const std::uint64_t significand = magnitude - ((scale - 1) << shift_);
    return std::ldexp(static_cast<double>(significand), static_cast<int>(scale) - bias_ - shift_);
  }

  int shift_;
  std::uint64_t sign_;
  bool negative_zero_is_nan_;
  int bias_;
  std::uint64_t finite_end_;
};

unsigned counted_width(std::string_view dtype) {
  const Dtype* known = find_dtype(dtype);
  return known != nullptr ? std::max(known->bits / 8, 1U) : 1;
}

void count_magnitudes(const Dtype& dtype, ByteView base, std::span<const std::uint32_t> changed,
                      MagnitudeStats& to) {
  const FloatType type(dtype);
  // Neighbours often share a class, and would otherwise wait for each other's increment.
  constexpr std::size_t kLanes = 4;
  std::vector<std::array<std::uint32_t, kLanes>> members(type.class_count());
  std::vector<std::uint32_t> changes(type.class_count());
  with_element_type(dtype.format.width, [&]<typename T>(T) {
    for (std::size_t i = 0; i < base.size() / sizeof(T); ++i)
      ++members[type.class_of(element_at<T>(base, i))][i % kLanes];
    for (const std::uint32_t i : changed) ++changes[type.class_of(element_at<T>(base, i))];
  });
  for (std::size_t i = 0; i < members.size(); ++i) {
    ChangeCount count{.changed = changes[i]};
    for (const std::uint32_t lane : members[i]) count.elements += lane;
    if (count.elements == 0) continue;
    if (i == 0) {
      to.zero += count;
    } else if (i + 1 == members.size()) {
      to.non_finite += count;
    } else {
      to.by_exponent[type.exponent_of_class(i)] += count;
    }
  }
}

}  // namespace

std::optional<double> ratio(std::uint64_t part, std::uint64_t whole) {
  if (whole == 0) return std::nullopt;
  return static_cast<double>(part) / static_cast<double>(whole);
}

std::optional<double> ChangeCount::changed_share() const { return ratio(changed, elements); }
std::optional<double> ChangeCount::sparsity() const { return ratio(elements - changed, elements); }
std::optional<double> ChangeCount::bits_per_change() const { return ratio(8 * payload_size, changed); }

ChangeCount& ChangeCount::operator+=(const ChangeCount& other) {
  elements += other.elements;
  changed += other.changed;
  payload_size += other.payload_size;
  return *this;
}

bool is_weight_dtype(std::string_view dtype) {
  const Dtype* known = find_dtype(dtype);
  return known != nullptr && known->format.exponent_bits > 0 && known->bits == 8U * known->format.width;
}

std::uint64_t element_count(std::string_view dtype, std::uint64_t size) {
  return dtype == "F4" ? 2 * size : size / counted_width(dtype);
}

void add_magnitudes(MagnitudeStats& to, const MagnitudeStats& more) {
  for (const auto& [exponent, count] : more.by_exponent) to.by_exponent[exponent] += count;
  to.zero += more.zero;
  to.non_finite += more.non_finite;
}

ChangeCount ChangeCounter::count(std::string_view dtype, ByteView base, ByteView block,
                                 MagnitudeStats* magnitudes) {
  const unsigned width = counted_width(dtype);
  positions_.resize(std::max(positions_.size(), block.size() / width));
  const std::span changed(positions_.data(), kernels().find_changes(base, block, width, positions_.data()));
  ChangeCount count{element_count(dtype, block.size()), changed.size()};
  if (dtype == "F4") {
    for (const std::uint32_t i : changed) {
      const unsigned flipped = base[i] ^ block[i];
      if ((flipped & 0x0F) != 0 && (flipped & 0xF0) != 0) ++count.changed;
    }
  }
  if (magnitudes != nullptr && is_weight_dtype(dtype))
    count_magnitudes(*find_dtype(dtype), base, changed, *magnitudes);
  return count;
}

std::uint64_t count_weights_above(std::string_view dtype, ByteView block, double threshold) {
  if (!is_weight_dtype(dtype)) return 0;
  const Dtype& known = *find_dtype(dtype);
  const FloatType type(known);
  const std::uint64_t first = type.first_magnitude_above(threshold);
  return with_element_type(known.format.width, [&]<typename T>(T) {
    std::uint64_t count = 0;
    for (std::size_t i = 0; i < block.size() / sizeof(T); ++i) {
      const T bits = element_at<T>(block, i);
      count += type.is_finite(bits) && type.magnitude(bits) >= first ? 1 : 0;
    }
    return count;
  });
}

}  // namespace pulsepack
