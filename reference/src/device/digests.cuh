// The kernels for XXH3 and SHA-256.
#pragma once

#include "device/vectors.cuh"
#include "kernels/sha256_groups.h"

namespace pulsepack {

// What a round adds to the accumulators does not depend on them. So four threads sum each of many rounds,
// and only the scrambling between rounds is done in order.
extern "C" __global__ void __launch_bounds__(kThreads) add_rounds(ChecksumTask* tasks, unsigned /*count*/) {
  constexpr std::uint32_t kRoundSize = RunningChecksum::kRoundSize;
  constexpr std::uint32_t kStripeSize = RunningChecksum::kStripeSize;
  constexpr unsigned kLanes = kStripeSize / 8;
  constexpr unsigned kRoundsAtOnce = kThreads / 4;
  __shared__ std::uint64_t secret[std::tuple_size_v<decltype(ChecksumTask::secret)>];
  __shared__ std::uint64_t sums[kRoundsAtOnce][kLanes];

  ChecksumTask& task = tasks[blockIdx.x];
  const DeviceAddress block = task.block;
  const std::uint32_t size = task.size;
  const std::uint32_t rounds = RunningChecksum::size_in_rounds(size) / kRoundSize;
  if (threadIdx.x < task.secret.size()) secret[threadIdx.x] = task.secret[threadIdx.x];
  std::uint64_t accumulator = task.running.accumulators[threadIdx.x % kLanes];
  const unsigned lane = threadIdx.x % 4 * 2;
  for (std::uint32_t first = 0; first < rounds; first += kRoundsAtOnce) {
    __syncthreads();
    if (const std::uint32_t round = first + threadIdx.x / 4; round < rounds) {
      const auto product = [](std::uint64_t keyed) { return (keyed & 0xFFFFFFFF) * (keyed >> 32); };
      std::uint64_t even = 0;
      std::uint64_t odd = 0;
#pragma unroll
      for (unsigned stripe = 0; stripe < kRoundSize / kStripeSize; ++stripe) {
        const auto pair =
            *pointer_to<const ulonglong2>(block + round * kRoundSize + stripe * kStripeSize + 8 * lane);
        even += pair.y + product(pair.x ^ secret[stripe + lane]);
        odd += pair.x + product(pair.y ^ secret[stripe + lane + 1]);
      }
      sums[threadIdx.x / 4][lane] = even;
      sums[threadIdx.x / 4][lane + 1] = odd;
    }
    __syncthreads();
    if (threadIdx.x >= kLanes) continue;
    const std::uint64_t key = secret[RunningChecksum::kScrambleKey / 8 + threadIdx.x];
    for (std::uint32_t i = 0; i < min(kRoundsAtOnce, rounds - first); ++i)
      accumulator = RunningChecksum::scramble(accumulator + sums[i][threadIdx.x], key);
  }
  __syncthreads();
  if (threadIdx.x < kLanes) task.running.accumulators[threadIdx.x] = accumulator;
  const std::uint32_t ending = min(size, kRoundSize);
  for (std::uint32_t i = threadIdx.x; i < ending; i += kThreads)
    task.ending[i] = pointer_to<const std::uint8_t>(block)[size - ending + i];
}

__device__ inline std::uint32_t swap_bytes(std::uint32_t word) { return __byte_perm(word, 0, 0x0123); }

// The compression function of FIPS 180-4. It uses `w` for the message schedule.
__device__ inline void compress(std::array<std::uint32_t, 8>& state, std::uint32_t (&w)[16]) {
  constexpr auto kConstants = kShaRoundConstants;
  const auto rotate = [](std::uint32_t word, unsigned bits) { return __funnelshift_r(word, word, bits); };
  auto [a, b, c, d, e, f, g, h] = state;
#pragma unroll
  for (unsigned t = 0; t < kConstants.size(); ++t) {
    if (t >= 16) {
      const std::uint32_t early = w[(t - 15) % 16];
      const std::uint32_t late = w[(t - 2) % 16];
      w[t % 16] += (rotate(early, 7) ^ rotate(early, 18) ^ early >> 3) + w[(t - 7) % 16] +
                   (rotate(late, 17) ^ rotate(late, 19) ^ late >> 10);
    }
    const std::uint32_t first =
        h + kConstants[t] + w[t % 16] + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g));
    const std::uint32_t second =
        (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
  }
  state = {state[0] + a, state[1] + b, state[2] + c, state[3] + d,
           state[4] + e, state[5] + f, state[6] + g, state[7] + h};
}

extern "C" __global__ void hash_leaves(HashTask* tasks, unsigned count) {
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread / kLeavesPerBlock >= count) return;
  HashTask& task = tasks[thread / kLeavesPerBlock];
  const std::uint32_t offset = thread % kLeavesPerBlock * kLeafSize;
  if (offset >= task.size) return;
  const DeviceAddress leaf = task.block + offset;
  const std::uint32_t size = min(task.size - offset, std::uint32_t{kLeafSize});
  // The leaf's label is a zero byte. A one bit follows it, and then the length, in the last 8 bytes.
  const std::uint32_t length = size + 1;
  const std::uint32_t last = (length + 8) / kShaBlockSize * kShaBlockSize;

  constexpr auto kInitialState = kShaInitialState;
  auto state = kInitialState;
  auto next = Vectors<4>::load(leaf, 0, size);
  for (std::uint32_t at = 0; at <= last; at += kShaBlockSize) {
    std::uint32_t w[16];
#pragma unroll
    for (unsigned i = 0; i < 16; ++i) w[i] = swap_bytes(next.words[i]);
    next = Vectors<4>::load(leaf, at + kShaBlockSize, size);
    if (at + kShaBlockSize > length) {
#pragma unroll
      for (unsigned i = 0; i < 16; ++i) w[i] |= at / 4 + i == length / 4 ? 0x80000000 >> 8 * (length % 4) : 0;
      if (at == last) w[15] = 8 * length;
    }
    compress(state, w);
  }
  auto& digest = task.leaves[thread % kLeavesPerBlock].bytes;
#pragma unroll
  for (unsigned i = 0; i < digest.size(); ++i) digest[i] = state[i / 4] >> (24 - 8 * (i % 4));
}

}  // namespace pulsepack
