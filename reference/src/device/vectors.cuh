// Loading a block's bytes on a GPU, 16 at a time.
#pragma once

#include "device/tasks.h"

namespace pulsepack {

constexpr unsigned kThreads = Kernel().threads_per_group;

template <typename T>
__device__ T* pointer_to(DeviceAddress address) {
  return reinterpret_cast<T*>(address);
}

// Calls `action` with a zero of the unsigned type that has `width` bytes.
template <typename Action>
__device__ void with_width(unsigned width, Action action) {
  if (width == 1) return action(std::uint8_t{});
  if (width == 2) return action(std::uint16_t{});
  if (width == 4) return action(std::uint32_t{});
  return action(std::uint64_t{});
}

// Consecutive vectors in a thread's registers. Index it only with constants, or it moves to slow memory.
template <unsigned kCount>
struct Vectors {
  static constexpr unsigned kSize = kCount * kVectorSize;

  // Those past the end of the block are zero.
  __device__ static Vectors load(DeviceAddress block, std::uint32_t offset, std::uint32_t size) {
    Vectors loaded;
#pragma unroll
    for (unsigned i = 0; i < kCount; ++i) {
      const std::uint32_t at = offset + i * kVectorSize;
      loaded.set(i, at < size ? *pointer_to<const uint4>(block + at) : uint4{});
    }
    return loaded;
  }

  __device__ void set(unsigned i, uint4 vector) {
    words[4 * i] = vector.x;
    words[4 * i + 1] = vector.y;
    words[4 * i + 2] = vector.z;
    words[4 * i + 3] = vector.w;
  }

  __device__ uint4 vector(unsigned i) const {
    return {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
  }

  template <typename T>
  __device__ T element(unsigned i) const {
    if constexpr (sizeof(T) == 8) return words[2 * i] | std::uint64_t{words[2 * i + 1]} << 32;
    return static_cast<T>(words[i * sizeof(T) / 4] >> 8 * (i * sizeof(T) % 4));
  }

  std::uint32_t words[4 * kCount];
};

}  // namespace pulsepack
