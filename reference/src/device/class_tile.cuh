// Counts the exponent classes of a block, one tile at a time, to turn positions into ranks and back.
#pragma once

#include <cub/block/block_scan.cuh>

#include "device/vectors.cuh"

namespace pulsepack {

// One thread's part of a tile.
using Strip = Vectors<4>;
constexpr std::uint32_t kTileSize = kThreads * Strip::kSize;

// A 16-bit count for each class, so that four additions sum them all.
struct ClassCounts {
  __device__ ClassCounts operator+(const ClassCounts& other) const {
    return {words[0] + other.words[0], words[1] + other.words[1], words[2] + other.words[2],
            words[3] + other.words[3]};
  }
  __device__ std::uint32_t of(unsigned c) const { return words[c % 4] >> 16 * (c / 4) & 0xFFFF; }

  std::uint64_t words[4];
};
static_assert(kTileSize <= 0xFFFF && kMaxClasses == 16);

template <typename T>
__device__ ClassCounts count_classes(const Strip& strip, ClassWindow window) {
  constexpr std::uint64_t kLowNibbles = 0x0F0F0F0F0F0F0F0F;
  constexpr std::uint64_t kLowBytes = 0x00FF00FF00FF00FF;
  std::uint64_t even = 0;  // a byte for each even class
  std::uint64_t odd = 0;
#pragma unroll
  for (unsigned first = 0; first < Strip::kSize / sizeof(T); first += 8) {
    std::uint64_t nibbles = 0;
#pragma unroll
    for (unsigned i = first; i < first + 8; ++i)
      nibbles += std::uint64_t{1} << 4 * window.class_of(strip.element<T>(i));
    even += nibbles & kLowNibbles;
    odd += nibbles >> 4 & kLowNibbles;
  }
  return {even & kLowBytes, odd & kLowBytes, even >> 8 & kLowBytes, odd >> 8 & kLowBytes};
}

// Lies in shared memory. Ranks and positions count from the start of the tile.
class ClassTile {
 public:
  // All threads of the group call it, each with its strip, once they are done with the last tile.
  template <typename T>
  __device__ void build(const Strip& strip, ClassWindow window) {
    ClassCounts before;
    ClassCounts total;
    __syncthreads();
    Scan(scan_).ExclusiveScan(
        count_classes<T>(strip, window), before, ClassCounts{},
        [](const ClassCounts& a, const ClassCounts& b) { return a + b; }, total);
    before_[threadIdx.x] = before;
    if (threadIdx.x == 0) before_[kThreads] = total;
#pragma unroll
    for (unsigned i = 0; i < Strip::kSize / kVectorSize; ++i) strips_[threadIdx.x][i] = strip.vector(i);
    __syncthreads();
  }

  __device__ std::uint32_t members(unsigned c) const { return before_[kThreads].of(c); }

  template <typename T>
  __device__ T element(std::uint32_t position) const {
    T value;
    memcpy(&value,
           __builtin_assume_aligned(reinterpret_cast<const char*>(strips_) + position * sizeof(T), sizeof(T)),
           sizeof(T));
    return value;
  }

  template <typename T>
  __device__ std::uint32_t rank_of(std::uint32_t position, unsigned c, ClassWindow window) const {
    constexpr unsigned kElements = Strip::kSize / sizeof(T);
    std::uint32_t rank = before_[position / kElements].of(c);
    for (std::uint32_t i = position / kElements * kElements; i < position; ++i)
      rank += window.class_of(element<T>(i)) == c ? 1 : 0;
    return rank;
  }

  // `rank` is below members(c).
  template <typename T>
  __device__ std::uint32_t select(std::uint32_t rank, unsigned c, ClassWindow window) const {
    unsigned strip = 0;
    for (unsigned step = kThreads / 2; step > 0; step /= 2)
      strip += before_[strip + step].of(c) <= rank ? step : 0;
    std::uint32_t position = strip * (Strip::kSize / sizeof(T));
    for (std::uint32_t passed = before_[strip].of(c); passed <= rank; ++position)
      passed += window.class_of(element<T>(position)) == c ? 1 : 0;
    return position - 1;
  }

 private:
  using Scan = cub::BlockScan<ClassCounts, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

  Scan::TempStorage scan_;
  ClassCounts before_[kThreads + 1];
  uint4 strips_[kThreads][Strip::kSize / kVectorSize];
};

}  // namespace pulsepack
