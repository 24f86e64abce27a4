#include "codec/residual_encoder.h"

#include <numeric>

#include "codec/position_coder.h"
#include "kernels/elements.h"

namespace pulsepack {
namespace {

// A class with fewer changes than this saves less than its header costs.
constexpr std::size_t kMinLowestClass = 24;
constexpr std::size_t kMinHighestClass = 4;
constexpr std::size_t kEstimateSamples = 512;

template <typename T>
void count_exponents(ByteView elements, ClassWindow window, IndexList histogram) {
  for (std::size_t i = 0; i < elements.size() / sizeof(T); ++i)
    ++histogram[window.exponent_of(element_at<T>(elements, i))];
}

// As KernelSet::sort_into_classes(), for changes that come with their ranks.
template <typename T>
void sort_ranked(const Changes& changes, ClassWindow window, SortedChanges out) {
  const ConstIndexList ranks = changes.ranks;
  const ByteView olds = changes.olds;
  const ByteView news = changes.news;
  if (ranks.size() != changes.positions.size())
    fail(ErrorClass::mismatch, "a GPU left out the ranks of a block");
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const T old = element_at<T>(olds, i);
    const std::uint32_t at = out.next[window.class_of(old)]++;
    out.ranks[at] = ranks[i];
    set_element(out.olds, at, old);
    set_element(out.news, at, element_at<T>(news, i));
  }
}

// Bit i of the result is bit `bit` of flags[i].
std::uint64_t gather_bits(const std::array<std::uint8_t, kSignsAtOnce>& flags, unsigned bit) {
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < kSignsAtOnce; i += 8) {
    const std::uint64_t eight = load_le<std::uint64_t>(&flags[i]) >> bit & 0x0101010101010101;
    bits |= eight * 0x0102040810204080 >> 56 << i;
  }
  return bits;
}

struct ExcessCode {
  bool rice = false;
  unsigned order = 0;
};

// Tries the orders near the mean width on a sample. Rice suits steps of one scale, Exp-Golomb a long tail.
ExcessCode best_excess_code(std::span<const std::uint64_t> values) {
  const std::size_t stride = values.size() / 64 + 1;
  std::size_t samples = 0;
  std::size_t widths = 0;
  for (std::size_t i = 0; i < values.size(); i += stride, ++samples) widths += std::bit_width(values[i]);
  const auto mean = static_cast<unsigned>(widths / samples);
  const std::uint64_t ceiling = std::reduce(values.begin(), values.end(), std::uint64_t{0}, std::bit_or());

  ExcessCode best;
  std::uint64_t least = UINT64_MAX;
  const auto consider = [&](ExcessCode code, std::uint64_t bits) {
    if (bits < least) best = code;
    least = std::min(least, bits);
  };
  for (unsigned order = std::max(mean, 1U) - 1; order <= std::min(mean + 1, 62U); ++order) {
    std::uint64_t rice_zeros = 0;
    std::uint64_t golomb_zeros = 0;
    for (std::size_t i = 0; i < values.size(); i += stride) {
      rice_zeros += values[i] >> order;
      golomb_zeros += std::bit_width((values[i] >> order) + 1) - 1;
    }
    consider({false, order}, samples * order + 2 * golomb_zeros);
    // An outlier that the sample missed must not cost a long run of zeros.
    if (order <= kMaxRiceOrder && ceiling >> order < 128)
      consider({true, order}, samples * order + rice_zeros);
  }
  return best;
}

// The low bits that no change touches, judged from every `stride`-th change.
template <typename T>
unsigned shared_shift(ByteView olds, ByteView news, std::size_t stride) {
  T touched = 0;
  for (std::size_t i = 0; i < olds.size() / sizeof(T) && touched % 2 == 0; i += stride) {
    touched |= element_at<T>(olds, i) ^ element_at<T>(news, i);
  }
  return static_cast<unsigned>(std::countr_zero(touched));
}

}  // namespace

void place_window(ConstIndexList histogram, std::size_t changes, ClassWindow& window) {
  const auto top = static_cast<unsigned>(histogram.size() - 1);
  const std::size_t enough_at_top = std::max(kMinHighestClass, changes / 256);
  if (changes < enough_at_top) return;
  unsigned highest = top;
  for (std::size_t seen = histogram[top]; seen < enough_at_top;) seen += histogram[--highest];
  unsigned lowest = 0;
  for (std::size_t seen = histogram[0]; seen < kMinLowestClass && lowest < highest;)
    seen += histogram[++lowest];
  highest = std::min(highest + 1, top);
  window.classes = std::min(highest - lowest + 1, kUsualClasses);
  window.lowest = highest + 1 - window.classes;
}

std::size_t estimate_residual_size(const Changes& changes) {
  return with_element_type(changes.format.width, [&]<typename T>(T) {
    const std::size_t count = changes.positions.size();
    const std::size_t stride = count / kEstimateSamples | 1;
    const StepScale<T> scale(changes.format.exponent_bits > 0,
                             shared_shift<T>(changes.olds, changes.news, stride));
    std::size_t bits = 0;
    for (std::size_t i = 0; i < count; i += stride) {
      const std::int64_t step = scale.step(element_at<T>(changes.olds, i), element_at<T>(changes.news, i));
      bits += 1 + std::bit_width(size_of_step(step) - 1);
    }
    return bits * stride / 8;
  });
}

void ResidualEncoder::put(const Changes& changes, Bytes& to) {
  const ElementFormat format = changes.format;
  to.push_back(static_cast<std::uint8_t>(std::countr_zero(format.width) | format.exponent_bits << 2));
  previous_ = {};
  with_element_type(format.width, [&]<typename T>(T) { put_classes<T>(changes); });
  streams_.finish(to);
}

template <typename T>
void ResidualEncoder::put_classes(const Changes& changes) {
  const ConstIndexList positions = changes.positions;
  const std::size_t count = positions.size();
  ClassWindow window{sizeof(T), changes.format.exponent_bits};

  const ByteView olds = changes.olds;
  const ByteView news = changes.news;
  std::vector<std::uint32_t> histogram(std::size_t{1} << window.exponent_bits);
  if (window.exponent_bits > 0) {
    if (has_classes_) {
      count_exponents<T>(olds, window, histogram);
      place_window(histogram, count, window);
    }
    streams_.put_bits(window.lowest, window.exponent_bits);
    streams_.put_bits(window.classes - 1, kClassCountBits);
  }
  if (window.classes == 1) {
    put_ranks(positions);
    return put_steps<T>(olds, news, window.exponent_bits > 0);
  }

  std::array<std::uint32_t, kMaxClasses> sizes{};
  for (unsigned e = 0; e < histogram.size(); ++e) sizes[window.class_of_exponent(e)] += histogram[e];
  const MutableByteView values = values_.take(2 * olds.size());
  SortedChanges sorted{{}, ranks_.take(count), values.first(olds.size()), values.last(olds.size())};
  std::exclusive_scan(sizes.begin(), sizes.end(), sorted.next.begin(), std::uint32_t{0});
  if (changes.base.empty()) {
    sort_ranked<T>(changes, window, sorted);
  } else {
    kernels().sort_into_classes(changes.base, window, positions, olds, news, sorted);
  }
  for (unsigned c = 0; c < window.classes; ++c) {
    const std::size_t begin = sorted.next[c];
    put_ranks(sorted.ranks.subspan(begin, sizes[c]));
    if (sizes[c] == 0) continue;
    put_steps<T>(sorted.olds.subspan(begin * sizeof(T), sizes[c] * sizeof(T)),
                 sorted.news.subspan(begin * sizeof(T)), true);
  }
}

void ResidualEncoder::put_ranks(ConstIndexList ranks) {
  const auto count = static_cast<std::uint32_t>(ranks.size());
  streams_.put_exp_golomb(count, previous_.count_order());
  if (count == 0) return;
  previous_.count = count;

  const std::uint32_t skipped = ranks.back() + 1 - count;
  const unsigned mode = 2 * skipped + 16 <= count ? 0 : best_rice_order(ranks) + 1;
  streams_.put_relative(mode, previous_.mode, kModeOrder);
  previous_.mode = mode;
  if (mode > 0) return put_gap_list(streams_, ranks, mode - 1);
  streams_.put_exp_golomb(skipped, kSkippedOrder);
  put_subset(streams_, ranks, count + skipped);
}

template <typename T>
void ResidualEncoder::put_steps(ByteView olds, ByteView news, bool is_float) {
  const auto count = static_cast<std::uint32_t>(olds.size() / sizeof(T));
  const unsigned shift = shared_shift<T>(olds, news, 1);
  streams_.put_relative(shift, previous_.shift, kShiftOrder);
  previous_.shift = shift;

  const StepScale<T> scale(is_float, shift);
  const T unit = static_cast<T>(T{1} << shift);
  const IndexList large_steps = large_steps_.take(count);
  const std::span<std::uint64_t> excesses = excesses_.take(count);
  std::uint32_t large = 0;
  for (std::uint32_t first = 0; first < count; first += kSignsAtOnce) {
    const std::size_t batch = std::min(kSignsAtOnce, count - first);
    const ByteView from = olds.subspan(first * sizeof(T));
    const ByteView to = news.subspan(first * sizeof(T));
    // The compiler vectorises this loop. Bit 0 says that a step is negative, and bit 1 that it is
    // large.
    std::array<std::uint8_t, kSignsAtOnce> flags{};
    for (std::size_t i = 0; i < batch; ++i) {
      const T distance = scale.distance(element_at<T>(from, i), element_at<T>(to, i));
      const T is_large = (distance != unit ? 2 : 0) & (distance != static_cast<T>(0 - unit) ? 2 : 0);
      flags[i] = static_cast<std::uint8_t>(distance >> (8 * sizeof(T) - 1) | is_large);
    }
    streams_.put_bits(gather_bits(flags, 0), static_cast<unsigned>(batch));
    for (std::uint64_t left = gather_bits(flags, 1); left != 0; left &= left - 1) {
      const auto i = static_cast<unsigned>(std::countr_zero(left));
      large_steps[large] = first + i;
      excesses[large++] = size_of_step(scale.step(element_at<T>(from, i), element_at<T>(to, i))) - 2;
    }
  }

  streams_.put_exp_golomb(large, previous_.large_order());
  previous_.large = large;
  if (large == 0) return;
  put_subset(streams_, large_steps.first(large), count);
  put_excesses(excesses.first(large));
}

void ResidualEncoder::put_excesses(std::span<const std::uint64_t> excesses) {
  const ExcessCode code = best_excess_code(excesses);
  streams_.put_bits(code.rice ? 1 : 0, 1);
  streams_.put_unary(code.order);
  for (const std::uint64_t excess : excesses) {
    if (code.rice) {
      streams_.put_rice(excess, code.order);
    } else {
      streams_.put_exp_golomb(excess, code.order);
    }
  }
}

}  // namespace pulsepack
