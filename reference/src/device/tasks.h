// What the kernels of a device are asked, and what they answer. The host and the device share these structs.
#pragma once

#include "kernels/kernel_set.h"
#include "kernels/leaf_hash.h"

namespace pulsepack {

using DeviceAddress = std::uint64_t;

// Kernels load this many bytes at a time. Unless a task says otherwise, a block starts at a multiple of it,
// and zeros fill its last vector.
inline constexpr std::uint32_t kVectorSize = 16;
inline constexpr unsigned kLeavesPerBlock = kMiB / kLeafSize;
inline constexpr unsigned kMostExponents = 1 << 11;

// A kernel takes an array of tasks, and gives each group of threads some of them.
struct Kernel {
  std::string_view name;
  unsigned threads_per_group = 256;
  unsigned tasks_per_group = 1;
};

// Makes a block from bytes at any alignment.
struct GatherTask {
  static constexpr Kernel kKernel{"gather"};

  DeviceAddress from = 0;
  DeviceAddress to = 0;
  std::uint32_t size = 0;    // of the result
  std::uint32_t stride = 0;  // if set, the result is 4 bytes of every so many
  bool is_f32 = false;       // the source is twice as long, and is rounded to BF16
};

// Changes some elements of a block. A block with one class may have any alignment.
struct EditTask {
  static constexpr Kernel kKernel{"edit"};

  DeviceAddress block = 0;
  std::uint32_t size = 0;
  ClassWindow window;
  // Class after class: 32-bit ranks, which ascend if there are several classes, and an element for each.
  DeviceAddress ranks = 0;
  DeviceAddress values = 0;
  std::array<std::uint32_t, kMaxClasses + 1> starts{};
  std::array<std::uint8_t, kMaxClasses> shifts{};
  bool are_steps = false;  // the values are steps of the residual encoding, and not new elements

  bool has_bad_rank = false;
};

// Runs the rounds of XXH3. The host finishes the checksum from `ending`.
struct ChecksumTask {
  static constexpr Kernel kKernel{"add_rounds"};

  DeviceAddress block = 0;
  std::uint32_t size = 0;
  std::array<std::uint64_t, 24> secret{};

  RunningChecksum running;
  std::array<std::uint8_t, RunningChecksum::kRoundSize> ending;  // all of a block that is shorter
};

// A thread for each leaf. Small groups spread a batch evenly over the device.
struct HashTask {
  static constexpr Kernel kKernel{"hash_leaves", 2 * kLeavesPerBlock, 2};

  DeviceAddress block = 0;
  std::uint32_t size = 0;

  std::array<Digest, kLeavesPerBlock> leaves;
};

// Counts the elements that differ.
struct CountTask {
  static constexpr Kernel kKernel{"count_changes"};

  DeviceAddress base = 0;
  DeviceAddress block = 0;
  std::uint32_t size = 0;
  ClassWindow window;
  DeviceAddress histogram = 0;  // if set, gets a 32-bit count for each exponent of the base's elements

  std::uint32_t count = 0;
};

// Lists the elements that differ, in ascending order.
struct ListTask {
  static constexpr Kernel kKernel{"list_changes"};

  DeviceAddress base = 0;
  DeviceAddress block = 0;
  std::uint32_t size = 0;
  ClassWindow window;
  std::uint32_t room = 0;  // of each list
  DeviceAddress positions = 0;
  DeviceAddress news = 0;
  DeviceAddress olds = 0;   // optional
  DeviceAddress ranks = 0;  // optional

  std::uint32_t count = 0;
};

inline constexpr std::array kKernels{GatherTask::kKernel, EditTask::kKernel,  ChecksumTask::kKernel,
                                     HashTask::kKernel,   CountTask::kKernel, ListTask::kKernel};

}  // namespace pulsepack
