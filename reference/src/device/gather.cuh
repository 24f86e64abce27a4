// The kernel that aligns, casts and samples.
#pragma once

#include "device/vectors.cuh"
#include "kernels/elements.h"

namespace pulsepack {

// Byte i of the vector is `byte_at(i)`, and zero from `count` on.
template <typename ByteAt>
__device__ uint4 vector_of_bytes(std::uint32_t count, ByteAt byte_at) {
  Vectors<1> made{};
#pragma unroll
  for (unsigned i = 0; i < kVectorSize; ++i) {
    if (i < count) made.words[i / 4] |= std::uint32_t{byte_at(i)} << 8 * (i % 4);
  }
  return made.vector(0);
}

// Never reads past `size`, because the memory is the caller's.
__device__ inline uint4 load_unaligned(DeviceAddress from, std::uint32_t offset, std::uint32_t size) {
  if (from % kVectorSize == 0 && offset + kVectorSize <= size) return *pointer_to<const uint4>(from + offset);
  return vector_of_bytes(offset < size ? size - offset : 0,
                         [=](unsigned i) { return pointer_to<const std::uint8_t>(from)[offset + i]; });
}

__device__ inline uint4 load_as_bf16(DeviceAddress from, std::uint32_t offset, std::uint32_t size) {
  const uint4 low = load_unaligned(from, 2 * offset, 2 * size);
  const uint4 high = load_unaligned(from, 2 * offset + kVectorSize, 2 * size);
  const auto pair = [](std::uint32_t first, std::uint32_t second) {
    return round_to_bf16(first) | std::uint32_t{round_to_bf16(second)} << 16;
  };
  return {pair(low.x, low.y), pair(low.z, low.w), pair(high.x, high.y), pair(high.z, high.w)};
}

// Stores `load(offset)` for each vector. Several loads are under way at once, to hide their latency.
template <typename Load>
__device__ void fill_block(const GatherTask& task, Load load) {
  constexpr unsigned kAtOnce = 4;
  constexpr std::uint32_t kStep = kThreads * kVectorSize;
  for (std::uint32_t first = threadIdx.x * kVectorSize; first < task.size; first += kAtOnce * kStep) {
    uint4 loaded[kAtOnce];
#pragma unroll
    for (unsigned i = 0; i < kAtOnce; ++i) {
      if (first + i * kStep < task.size) loaded[i] = load(first + i * kStep);
    }
#pragma unroll
    for (unsigned i = 0; i < kAtOnce; ++i) {
      if (first + i * kStep < task.size) *pointer_to<uint4>(task.to + first + i * kStep) = loaded[i];
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) gather(const GatherTask* tasks, unsigned /*count*/) {
  const GatherTask task = tasks[blockIdx.x];
  if (task.is_f32)
    return fill_block(task, [&](std::uint32_t at) { return load_as_bf16(task.from, at, task.size); });
  if (task.stride == 0)
    return fill_block(task, [&](std::uint32_t at) { return load_unaligned(task.from, at, task.size); });
  fill_block(task, [&](std::uint32_t at) {
    return vector_of_bytes(task.size - at, [&](unsigned i) {
      return pointer_to<const std::uint8_t>(task.from)[(at + i) / 4 * task.stride + i % 4];
    });
  });
}

}  // namespace pulsepack
