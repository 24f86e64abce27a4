#include "codec/residual_decoder.h"

#include "codec/position_coder.h"
#include "kernels/elements.h"

namespace pulsepack {
namespace {

ClassWindow take_residual_format(ByteReader& from) {
  const unsigned byte = from.take_le<std::uint8_t>();
  if (byte >> 6 != 0) fail(ErrorClass::malformed, "a residual payload sets reserved bits");
  const ClassWindow window{1U << (byte & 3), byte >> 2};
  if (window.exponent_bits >= 8 * window.width) {
    fail(ErrorClass::malformed, "an exponent of {} bits does not fit in a byte", window.exponent_bits);
  }
  return window;
}

void take_ranks(StreamReader& from, std::uint32_t elements, ClassContext& context, IndexList ranks) {
  const std::uint64_t mode = from.take_relative(context.mode, kModeOrder);
  if (mode > kMaxRiceOrder + 1) fail(ErrorClass::malformed, "a class's mode is out of range");
  context.mode = static_cast<unsigned>(mode);
  if (mode > 0) return take_gap_list(from, context.mode - 1, elements, ranks);

  const std::uint64_t skipped = from.take_exp_golomb(kSkippedOrder);
  if (skipped > elements - ranks.size()) {
    fail(ErrorClass::malformed, "a class skips more elements than the block has");
  }
  take_subset(from, static_cast<std::uint32_t>(ranks.size() + skipped), ranks);
}

// Also notes the new elements in `values`.
template <typename T>
void advance_elements(MutableByteView block, StepScale<T> scale, ConstIndexList positions,
                      const std::uint64_t* steps, MutableByteView values) {
  constexpr std::size_t kAhead = 24;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    if (i + kAhead < positions.size()) __builtin_prefetch(&block[positions[i + kAhead] * sizeof(T)], 1);
    const std::uint32_t position = positions[i];
    const T value = scale.advance(element_at<T>(block, position), steps[i]);
    set_element(block, position, value);
    set_element(values, i, value);
  }
}

}  // namespace

BlockChange ResidualDecoder::apply(ByteView payload, ByteView base, MutableByteView block) {
  ByteReader header(payload);
  ClassWindow window = take_residual_format(header);
  const std::uint32_t elements = count_elements(block.size(), window.width);
  StreamReader streams(header.rest());
  if (window.exponent_bits > 0) {
    window.lowest = static_cast<unsigned>(streams.take_bits(window.exponent_bits));
    window.classes = static_cast<unsigned>(streams.take_bits(kClassCountBits)) + 1;
  }

  const IndexList all_indexes = indexes_.take(elements);
  const std::span<std::uint64_t> steps = steps_.take(elements);
  std::array<IndexList, kMaxClasses> indexes{};
  std::array<unsigned, kMaxClasses> shifts{};
  ClassContext context;
  std::size_t total = 0;
  for (unsigned c = 0; c < window.classes; ++c) {
    const std::uint64_t count = streams.take_exp_golomb(context.count_order());
    if (count > elements - total) fail(ErrorClass::malformed, "there are more changes than elements");
    if (count == 0) continue;
    context.count = static_cast<std::uint32_t>(count);
    indexes[c] = all_indexes.subspan(total, count);
    take_ranks(streams, elements, context, indexes[c]);
    take_steps(streams, window.width, context, steps.subspan(total, count));
    shifts[c] = context.shift;
    total += count;
  }
  streams.finish();

  std::uint8_t* const copy = base.data() != block.data() ? block.data() : nullptr;
  if (window.classes == 1) {
    // Ranks are positions already.
    if (copy != nullptr) kernels().copy_bytes(base, copy);
  } else if (!kernels().select_in_classes(base, window, indexes.data(), copy)) {
    fail(ErrorClass::malformed, "a rank is past the last member of its class");
  }
  const MutableByteView values = values_.take(total * window.width);
  with_element_type(window.width, [&]<typename T>(T) {
    for (std::size_t c = 0, done = 0; c < window.classes; done += indexes[c++].size()) {
      advance_elements(block, StepScale<T>(window.exponent_bits > 0, shifts[c]), indexes[c],
                       steps.data() + done, values.subspan(done * sizeof(T)));
    }
  });
  return {all_indexes.first(total), values};
}

void ResidualDecoder::take_steps(StreamReader& from, unsigned width, ClassContext& context,
                                 std::span<std::uint64_t> steps) {
  const std::uint64_t shift = from.take_relative(context.shift, kShiftOrder);
  if (shift >= std::uint64_t{8} * width) fail(ErrorClass::malformed, "a class's shift is out of range");
  context.shift = static_cast<unsigned>(shift);

  for (std::uint32_t first = 0; first < context.count; first += kSignsAtOnce) {
    const std::uint32_t batch = std::min(kSignsAtOnce, context.count - first);
    std::uint64_t signs = from.take_bits(batch);
    for (std::uint32_t i = 0; i < batch; ++i, signs >>= 1) steps[first + i] = 1 - 2 * (signs & 1);
  }

  const std::uint64_t large = from.take_exp_golomb(context.large_order());
  if (large > context.count) fail(ErrorClass::malformed, "a class has more large steps than steps");
  context.large = static_cast<std::uint32_t>(large);
  if (large == 0) return;
  const IndexList large_steps = large_steps_.take(large);
  take_subset(from, context.count, large_steps);
  const bool rice = from.take_bits(1) == 1;
  const std::uint64_t order = from.take_unary();
  if (rice && order > kMaxRiceOrder) fail(ErrorClass::malformed, "a Rice code's order is out of range");
  const std::uint64_t half_range = std::uint64_t{1} << (8 * width - 1 - context.shift);
  for (const std::uint32_t index : large_steps) {
    const std::uint64_t excess =
        rice ? from.take_rice(static_cast<unsigned>(order)) : from.take_exp_golomb(order);
    if (excess >= half_range - 1) fail(ErrorClass::malformed, "a step is larger than half the range");
    steps[index] *= excess + 2;
  }
}

}  // namespace pulsepack
