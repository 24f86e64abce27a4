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

// Also writes the new elements to `block`, unless that is empty.
template <typename T>
void advance_elements(ByteView base, StepScale<T> scale, ConstIndexList positions, const std::uint64_t* steps,
                      MutableByteView values, MutableByteView block) {
  constexpr std::size_t kAhead = 24;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    if (i + kAhead < positions.size()) __builtin_prefetch(&base[positions[i + kAhead] * sizeof(T)]);
    const std::uint32_t position = positions[i];
    const T value = scale.advance(element_at<T>(base, position), steps[i]);
    if (!block.empty()) set_element(block, position, value);
    set_element(values, i, value);
  }
}

void take_window(StreamReader& from, ClassWindow& window) {
  if (window.exponent_bits == 0) return;
  window.lowest = static_cast<unsigned>(from.take_bits(window.exponent_bits));
  window.classes = static_cast<unsigned>(from.take_bits(kClassCountBits)) + 1;
}

}  // namespace

Residual ResidualDecoder::take_classes(StreamReader& from, ClassWindow window, std::size_t block_size) {
  const std::uint32_t elements = count_elements(block_size, window.width);
  const std::span<std::uint64_t> steps = steps_.take(elements);
  Residual classes{window, indexes_.take(elements), steps.data()};
  ClassContext context;
  std::size_t total = 0;
  for (unsigned c = 0; c < window.classes; ++c) {
    const std::uint64_t count = from.take_exp_golomb(context.count_order());
    if (count > elements - total) fail(ErrorClass::malformed, "there are more changes than elements");
    if (count == 0) continue;
    context.count = static_cast<std::uint32_t>(count);
    classes.ranks[c] = classes.all_ranks.subspan(total, count);
    take_ranks(from, elements, context, classes.ranks[c]);
    take_steps(from, window.width, context, steps.subspan(total, count));
    classes.shifts[c] = context.shift;
    total += count;
  }
  from.finish();
  classes.all_ranks = classes.all_ranks.first(total);
  return classes;
}

BlockChange ResidualDecoder::advance(const Residual& classes, ByteView base, MutableByteView block) {
  const ClassWindow& window = classes.window;
  const MutableByteView values = values_.take(classes.all_ranks.size() * window.width);
  with_element_type(window.width, [&]<typename T>(T) {
    for (std::size_t c = 0, done = 0; c < window.classes; done += classes.ranks[c++].size()) {
      advance_elements(base, StepScale<T>(window.exponent_bits > 0, classes.shifts[c]), classes.ranks[c],
                       classes.steps + done, values.subspan(done * sizeof(T)), block);
    }
  });
  return {classes.all_ranks, values};
}

Residual ResidualDecoder::read(ByteView payload, std::size_t block_size) {
  ByteReader header(payload);
  ClassWindow window = take_residual_format(header);
  StreamReader streams(header.rest());
  take_window(streams, window);
  return take_classes(streams, window, block_size);
}

BlockChange ResidualDecoder::apply(ByteView payload, ByteView base, MutableByteView block) {
  const Residual classes = read(payload, block.size());
  const ClassWindow& window = classes.window;
  std::uint8_t* const copy = base.data() != block.data() ? block.data() : nullptr;
  if (window.classes == 1) {
    // Ranks are positions already.
    if (copy != nullptr) kernels().copy_bytes(base, copy);
  } else if (!kernels().select_in_classes(base, window, classes.ranks.data(), copy)) {
    fail(ErrorClass::malformed, "a rank is past the last member of its class");
  }
  return advance(classes, block, block);
}

std::optional<BlockChange> ResidualDecoder::read_change(ByteView payload, ByteView base) {
  ByteReader header(payload);
  ClassWindow window = take_residual_format(header);
  StreamReader streams(header.rest());
  take_window(streams, window);
  if (window.classes != 1) return std::nullopt;
  return advance(take_classes(streams, window, base.size()), base, {});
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
