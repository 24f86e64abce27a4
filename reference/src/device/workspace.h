// The memory and the stream that one pass uses on a device.
#pragma once

#include <vector>

#include "device/device_block.h"

namespace pulsepack {

inline constexpr std::size_t kMostBlocksPerBatch = 2048;

// Some bytes of the arena, which lies both in pinned host memory and on the device.
struct ArenaRange {
  MutableByteView host;
  DeviceAddress address = 0;
};

class Workspace {
 public:
  // For a pass over so many bytes. Null if the device has too little free memory.
  static std::unique_ptr<Workspace> open(Device& device, std::uint64_t pass_size);

  Device& device() const { return device_; }

  // Room for the blocks that a batch makes. It is allocated on first use, and is 0 if that fails.
  DeviceAddress scratch();
  std::uint64_t scratch_size() const { return scratch_size_; }

  // Makes all of the arena free again.
  ArenaRange clear_arena();
  std::uint64_t arena_left() const { return arena_.host.size() - arena_used_; }
  // It must fit. A histogram for each block of a batch always does.
  ArenaRange take(std::uint64_t size);
  void upload(ByteView part_of_arena);
  // Fetches all that was taken, and waits.
  void download_taken();

  // Runs a kernel, and waits for its answers. A batch has up to two tasks for each block.
  template <typename Task>
  void run(std::vector<Task>& tasks) {
    static_assert(sizeof(Task) <= sizeof(ChecksumTask));
    run(Task::kKernel, {reinterpret_cast<std::uint8_t*>(tasks.data()), tasks.size() * sizeof(Task)},
        static_cast<unsigned>(tasks.size()));
  }

  // The most blocks that a batch can have.
  std::size_t most_blocks() const;

 private:
  explicit Workspace(Device& device) : device_(device) {}
  void run(const Kernel& kernel, MutableByteView tasks, unsigned count);

  Device& device_;
  DeviceBuffer mirror_;  // of the staging memory
  std::optional<DeviceBuffer> scratch_;
  std::uint64_t scratch_size_ = 0;
  ArenaRange tasks_;
  ArenaRange arena_;
  std::uint64_t arena_used_ = 0;
  std::unique_ptr<DeviceStream> stream_;  // last, so that its work ends before the memory goes
};

}  // namespace pulsepack
