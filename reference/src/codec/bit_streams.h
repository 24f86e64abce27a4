// A pair of bit streams, one for unary numbers and one for fixed-width fields, and the codes built on them.
#pragma once

#include <array>

#include "base/bytes.h"
#include "base/fail.h"

namespace pulsepack {

// `width` is at most 63.
constexpr std::uint64_t low_bits(unsigned width) { return (std::uint64_t{1} << width) - 1; }

class BitWriter {
 public:
  // `value` fits in `width` bits, which is at most 63.
  void put(std::uint64_t value, unsigned width) {
    const std::size_t word = size_ / 64;
    const unsigned used = size_ % 64;
    if (word + 1 >= words_.size()) grow();
    words_[word] |= value << used;
    words_[word + 1] = value >> 1 >> (63 - used);
    size_ += width;
  }
  void put_unary(std::uint64_t zeros) {
    for (; zeros > 62; zeros -= 62) put(0, 62);
    put(std::uint64_t{1} << zeros, static_cast<unsigned>(zeros) + 1);
  }
  ByteView bytes() const { return {reinterpret_cast<const std::uint8_t*>(words_.data()), (size_ + 7) / 8}; }
  void clear();

 private:
  void grow();

  // Not 64 bits wide: stores to `words_` then cannot alias it, and it stays in a register.
  std::uint32_t size_ = 0;
  std::vector<std::uint64_t> words_;
};

// Holds up to 2^32 bits in each stream.
class StreamWriter {
 public:
  void put_bits(std::uint64_t value, unsigned width) { fixed_.put(value, width); }
  void put_unary(std::uint64_t value) { unary_.put_unary(value); }
  void put_rice(std::uint64_t value, unsigned order) {
    put_unary(value >> order);
    put_bits(value & low_bits(order), order);
  }
  // The same as put_rice() for each of four values, and usually faster.
  void put_four_rice(const std::array<std::uint32_t, 4>& values, unsigned order) {
    const std::uint64_t zeros = (std::uint64_t{values[0]} + values[1] + values[2] + values[3]) >> order;
    if (zeros + 4 > 63 || 4 * order > 63) {
      for (const std::uint32_t value : values) put_rice(value, order);
      return;
    }
    std::uint64_t ones = 0;
    unsigned length = 0;
    for (const std::uint32_t value : values) {
      length += value >> order;
      ones |= std::uint64_t{1} << length++;
    }
    unary_.put(ones, length);
    std::uint64_t lows = 0;
    for (std::size_t i = 4; i-- > 0;) lows = lows << order | (values[i] & low_bits(order));
    fixed_.put(lows, 4 * order);
  }
  // `value` is below 2^63.
  void put_exp_golomb(std::uint64_t value, unsigned order) {
    const std::uint64_t biased = value + (std::uint64_t{1} << order);
    const auto width = static_cast<unsigned>(63 - std::countl_zero(biased));
    put_unary(width - order);
    put_bits(biased & low_bits(width), width);
  }
  // Codes `value` as its difference from `previous`.
  void put_relative(unsigned value, unsigned previous, unsigned order);

  // Appends both streams, and empties them.
  void finish(Bytes& to);

 private:
  BitWriter unary_;
  BitWriter fixed_;
};

// Reads untrusted streams. Running out of either is `malformed`.
class StreamReader {
 public:
  // The streams take up all of `bytes`.
  explicit StreamReader(ByteView bytes);

  // `width` is at most 63.
  std::uint64_t take_bits(unsigned width) {
    if (width > 8 * fixed_.size() - fixed_at_) fail(ErrorClass::malformed, "the fixed stream ends early");
    const unsigned used = fixed_at_ % 8;
    std::uint64_t value = word_at(fixed_, fixed_at_ / 8) >> used;
    if (used + width > 64) value |= word_at(fixed_, fixed_at_ / 8 + 8) << (64 - used);
    fixed_at_ += width;
    return value & low_bits(width);
  }
  std::uint64_t take_unary() {
    for (; unread_ones_ == 0; loaded_bits_ += 64) {
      if (loaded_bits_ / 8 >= unary_.size()) fail(ErrorClass::malformed, "the unary stream ends early");
      unread_ones_ = word_at(unary_, loaded_bits_ / 8);
    }
    const std::uint64_t start = unary_at_;
    unary_at_ = loaded_bits_ - 63 + static_cast<unsigned>(std::countr_zero(unread_ones_));
    unread_ones_ &= unread_ones_ - 1;
    return unary_at_ - start - 1;
  }
  // `order` is at most 20.
  std::uint64_t take_rice(unsigned order) {
    const std::uint64_t high = take_unary() << order;
    return high | take_bits(order);
  }
  // Calls `sink` with the number and the value of each of `count` Rice codes.
  template <typename Sink>
  void take_rice_list(unsigned order, std::size_t count, Sink sink) {
    StreamReader local = *this;  // stays in registers
    std::size_t i = 0;
    // Away from the end of the fixed stream, its fields need no checks.
    const std::uint64_t room = 8 * fixed_.size() - fixed_at_;
    const std::size_t unchecked = room < 64 ? 0 : std::min(count, (room - 64) / std::max(order, 1U));
    for (; i < unchecked; ++i, local.fixed_at_ += order) {
      const auto word = load_le<std::uint32_t>(&local.fixed_[local.fixed_at_ / 8]);
      sink(i, local.take_unary() << order | (word >> local.fixed_at_ % 8 & low_bits(order)));
    }
    *this = local;
    for (; i < count; ++i) sink(i, take_rice(order));
  }
  std::uint64_t take_exp_golomb(std::uint64_t order) {
    const std::uint64_t width = order + take_unary();
    if (width > 63) fail(ErrorClass::malformed, "an Exp-Golomb code has more than 63 fixed bits");
    const std::uint64_t first = (std::uint64_t{1} << width) - (std::uint64_t{1} << order);
    return first + take_bits(static_cast<unsigned>(width));
  }
  // Undoes put_relative. A result below zero wraps to 2^63 - 1 or more.
  std::uint64_t take_relative(unsigned previous, unsigned order);

  // Throws unless only zero padding is left.
  void finish() const;

 private:
  // Bytes past the end read as zero.
  static std::uint64_t word_at(ByteView bytes, std::size_t at) {
    return at + 8 <= bytes.size() ? load_le<std::uint64_t>(&bytes[at]) : last_word(bytes.subspan(at));
  }
  static std::uint64_t last_word(ByteView rest);

  ByteView unary_;
  ByteView fixed_;
  std::uint64_t unary_at_ = 0;
  std::uint64_t fixed_at_ = 0;
  std::uint64_t loaded_bits_ = 0;
  std::uint64_t unread_ones_ = 0;  // of the last word loaded from the unary stream
};

}  // namespace pulsepack
