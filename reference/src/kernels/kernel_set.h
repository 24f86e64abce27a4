// The loops that touch every byte of a block, once for each instruction set. All sets give the same results.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/running_checksum.h"

namespace pulsepack {

inline constexpr unsigned kMaxClasses = 16;
// BF16 has a faster loop for up to this many classes.
inline constexpr unsigned kUsualClasses = 12;

// Sorts floats into classes by exponent: `lowest` and below are class 0, and so on up to `classes - 1`.
struct ClassWindow {
  unsigned width = 1;          // of an element, in bytes
  unsigned exponent_bits = 0;  // they lie just below the top bit
  unsigned lowest = 0;
  unsigned classes = 1;

  constexpr unsigned exponent_shift() const { return 8 * width - 1 - exponent_bits; }
  constexpr unsigned exponent_of(std::uint64_t element) const {
    return static_cast<unsigned>(element >> exponent_shift()) & ((1U << exponent_bits) - 1);
  }
  constexpr unsigned class_of_exponent(unsigned exponent) const {
    return std::min(std::max(exponent, lowest) - lowest, classes - 1);
  }
  constexpr unsigned class_of(std::uint64_t element) const { return class_of_exponent(exponent_of(element)); }
};

// How elements are cut into planes. Plane j holds byte j of every element.
struct PlaneFormat {
  unsigned width = 1;
  bool rotated = false;  // left by one bit first, which moves a float's exponent to the top
};

using IndexList = std::span<std::uint32_t>;
using ConstIndexList = std::span<const std::uint32_t>;

// Changed elements, class after class.
struct SortedChanges {
  std::array<std::uint32_t, kMaxClasses> next{};  // the next free index of each class
  IndexList ranks;
  MutableByteView olds;
  MutableByteView news;
};

struct RunningChecksums {
  RunningChecksum base;
  RunningChecksum block;
};

// No argument needs any alignment. An element's rank is the number of elements of its class before it.
struct KernelSet {
  std::string_view name;

  // Lists the elements that differ, and returns how many do. `positions` has room for all elements.
  std::size_t (*find_changes)(ByteView base, ByteView block, unsigned width, std::uint32_t* positions);
  // The same for whole rounds of XXH3, which it also adds to `sums`. If `copy` is not null, each byte of
  // `block` is read once and stored there, so the results fit the copy even if `block` is being written.
  std::size_t (*find_and_checksum)(ByteView base, ByteView block, unsigned width, std::uint32_t* positions,
                                   RunningChecksums& sums, std::uint8_t* copy);

  // `out` may be `a`.
  void (*xor_bytes)(ByteView a, ByteView b, std::uint8_t* out);

  // For bytes that are probably not in a cache. GCC 12 makes a slow loop of std::ranges::copy for a span.
  void (*copy_bytes)(ByteView from, std::uint8_t* to);

  // Adds each change to its class in `out`. The positions ascend, and `olds` and `news` have an element for
  // each.
  void (*sort_into_classes)(ByteView base, ClassWindow window, ConstIndexList positions, ByteView olds,
                            ByteView news, SortedChanges out);

  // Turns each class's ascending ranks into positions, in place. False if a class has too few members.
  // Also copies the base to `copy`, unless that is null.
  bool (*select_in_classes)(ByteView base, ClassWindow window, const IndexList* ranks, std::uint8_t* copy);

  // `planes` has one pointer for each byte of an element.
  void (*split_planes)(ByteView elements, PlaneFormat format, std::uint8_t* const* planes);
  void (*join_planes)(const std::uint8_t* const* planes, PlaneFormat format, MutableByteView elements);

  Xxh3 (*checksum)(ByteView bytes);
  // The checksum that `base` would have with `values` at the ascending `positions`.
  Xxh3 (*checksum_changed)(ByteView base, unsigned width, ConstIndexList positions, ByteView values);
  void (*hash_leaves)(ByteView bytes, std::span<Digest> out, ByteView upcoming);
  void (*hash_messages)(std::span<const ByteView> messages, std::span<Digest> out);
};

// The sets that this machine can run, fastest first. The last is "portable", which is plain C++.
std::span<const KernelSet> available_kernels();

// The set in use: the fastest, unless another was forced.
const KernelSet& kernels();

// For tests and benchmarks. Affects all threads; throws `usage` if the set is not available.
void force_kernels(std::string_view name);

}  // namespace pulsepack
