// The kernels that find the changes of a block, and that make them.
#pragma once

#include <cub/block/block_reduce.cuh>

#include "codec/steps.h"
#include "device/class_tile.cuh"

namespace pulsepack {

// Bit i says that element i differs.
template <typename T>
__device__ std::uint64_t differences(const Strip& before, const Strip& after) {
  std::uint64_t bits = 0;
#pragma unroll
  for (unsigned i = 0; i < Strip::kSize / sizeof(T); ++i)
    bits |= std::uint64_t{before.element<T>(i) != after.element<T>(i)} << i;
  return bits;
}

__device__ inline unsigned lowest_bit(std::uint64_t bits) { return __ffsll(bits) - 1; }

// With a constant width, the compiler can narrow the arithmetic.
template <typename T>
__device__ ClassWindow window_of_type(ClassWindow window) {
  window.width = sizeof(T);
  return window;
}

extern "C" __global__ void __launch_bounds__(kThreads) count_changes(CountTask* tasks, unsigned /*count*/) {
  using Reduce = cub::BlockReduce<std::uint32_t, kThreads>;
  __shared__ Reduce::TempStorage reduce;
  __shared__ std::uint32_t histogram[kMostExponents];

  const CountTask task = tasks[blockIdx.x];
  const unsigned exponents = task.histogram != 0 ? 1U << task.window.exponent_bits : 0;
  for (unsigned i = threadIdx.x; i < exponents; i += kThreads) histogram[i] = 0;
  __syncthreads();
  std::uint32_t count = 0;
  with_width(task.window.width, [&]<typename T>(T) {
    for (std::uint32_t at = threadIdx.x * Strip::kSize; at < task.size; at += kTileSize) {
      std::uint64_t left =
          differences<T>(Strip::load(task.base, at, task.size), Strip::load(task.block, at, task.size));
      count += __popcll(left);
      for (; exponents != 0 && left != 0; left &= left - 1)
        atomicAdd(&histogram[task.window.exponent_of(pointer_to<const T>(task.base + at)[lowest_bit(left)])],
                  1);
    }
  });
  count = Reduce(reduce).Sum(count);
  if (threadIdx.x == 0) tasks[blockIdx.x].count = count;
  __syncthreads();
  for (unsigned i = threadIdx.x; i < exponents; i += kThreads)
    pointer_to<std::uint32_t>(task.histogram)[i] = histogram[i];
}

extern "C" __global__ void __launch_bounds__(kThreads) list_changes(ListTask* tasks, unsigned /*count*/) {
  using Scan = cub::BlockScan<std::uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  __shared__ ClassTile tile;
  __shared__ std::uint32_t seen[kMaxClasses];  // members in the tiles before

  const ListTask task = tasks[blockIdx.x];
  if (threadIdx.x < kMaxClasses) seen[threadIdx.x] = 0;
  std::uint32_t listed = 0;
  with_width(task.window.width, [&]<typename T>(T) {
    const ClassWindow window = window_of_type<T>(task.window);
    for (std::uint32_t start = 0; start < task.size; start += kTileSize) {
      const std::uint32_t at = start + threadIdx.x * Strip::kSize;
      const Strip before = Strip::load(task.base, at, task.size);
      std::uint64_t left = differences<T>(before, Strip::load(task.block, at, task.size));
      std::uint32_t next = 0;
      std::uint32_t in_tile = 0;
      Scan(scan).ExclusiveSum(__popcll(left), next, in_tile);
      if (task.ranks != 0) tile.build<T>(before, window);
      for (next += listed; left != 0 && next < task.room; left &= left - 1, ++next) {
        const std::uint32_t position = at / sizeof(T) + lowest_bit(left);
        const T old = pointer_to<const T>(task.base)[position];
        pointer_to<std::uint32_t>(task.positions)[next] = position;
        pointer_to<T>(task.news)[next] = pointer_to<const T>(task.block)[position];
        if (task.olds != 0) pointer_to<T>(task.olds)[next] = old;
        if (task.ranks == 0) continue;
        const unsigned c = window.class_of(old);
        pointer_to<std::uint32_t>(task.ranks)[next] =
            seen[c] + tile.rank_of<T>(position - start / sizeof(T), c, window);
      }
      listed += in_tile;
      __syncthreads();
      if (task.ranks != 0 && threadIdx.x < kMaxClasses) seen[threadIdx.x] += tile.members(threadIdx.x);
    }
  });
  if (threadIdx.x == 0) tasks[blockIdx.x].count = listed;
}

// With one class, ranks are positions.
template <typename T>
__device__ void edit_by_position(const EditTask& task) {
  const DeviceAddress block = task.block;
  const auto* positions = pointer_to<const std::uint32_t>(task.ranks);
  const auto* values = pointer_to<const T>(task.values);
  const std::uint32_t count = task.starts[1];
  const bool are_steps = task.are_steps;
  const StepScale<T> scale(task.window.exponent_bits > 0, task.shifts[0]);
  for (std::uint32_t i = threadIdx.x; i < count; i += kThreads) {
    const DeviceAddress element = block + std::uint64_t{positions[i]} * sizeof(T);
    const T value = values[i];
    if (block % sizeof(T) == 0) {
      *pointer_to<T>(element) = are_steps ? scale.advance(*pointer_to<T>(element), value) : value;
    } else {
      for (unsigned j = 0; j < sizeof(T); ++j) pointer_to<std::uint8_t>(element)[j] = value >> 8 * j;
    }
  }
}

// Each class has threads of its own, which take its ranks in turn.
template <typename T>
__device__ void edit_by_rank(EditTask& task, ClassTile& tile) {
  constexpr unsigned kThreadsPerClass = kThreads / kMaxClasses;
  const DeviceAddress block = task.block;
  const std::uint32_t size = task.size;
  const ClassWindow window = window_of_type<T>(task.window);
  const auto* ranks = pointer_to<const std::uint32_t>(task.ranks);
  const auto* steps = pointer_to<const T>(task.values);
  const unsigned c = threadIdx.x / kThreadsPerClass;
  const StepScale<T> scale(true, task.shifts[c]);
  const std::uint32_t end = task.starts[c + 1];
  std::uint32_t next = task.starts[c] + threadIdx.x % kThreadsPerClass;
  std::uint32_t seen = 0;
  for (std::uint32_t start = 0; start < size; start += kTileSize) {
    tile.build<T>(Strip::load(block, start + threadIdx.x * Strip::kSize, size), window);
    for (; next < end && ranks[next] - seen < tile.members(c); next += kThreadsPerClass) {
      const std::uint32_t position = tile.select<T>(ranks[next] - seen, c, window);
      // The zeros that fill the last tile are counted as members.
      if (start + position * sizeof(T) >= size) break;
      pointer_to<T>(block + start)[position] = scale.advance(tile.element<T>(position), steps[next]);
    }
    seen += tile.members(c);
  }
  if (__syncthreads_or(next < end) != 0 && threadIdx.x == 0) task.has_bad_rank = true;
}

extern "C" __global__ void __launch_bounds__(kThreads) edit(EditTask* tasks, unsigned /*count*/) {
  __shared__ ClassTile tile;
  EditTask& task = tasks[blockIdx.x];
  with_width(task.window.width, [&]<typename T>(T) {
    if (task.window.classes == 1) return edit_by_position<T>(task);
    edit_by_rank<T>(task, tile);
  });
}

}  // namespace pulsepack
