// An accelerator with memory of its own, such as a GPU.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "codec/block_change.h"
#include "device/tasks.h"
#include "pulsepack/tensors.h"

namespace pulsepack {

// Device memory, which is freed with the last copy of `owner`.
struct DeviceBuffer {
  DeviceAddress address = 0;
  std::shared_ptr<void> owner;
};

// Work that is done in order, beside that of other streams. For one thread at a time. The destructor waits.
class DeviceStream {
 public:
  virtual ~DeviceStream() = default;

  // Pinned host memory. Transfers go from and to it, and kernels can use it at its own address.
  virtual MutableByteView staging() = 0;
  virtual void upload(ByteView from, DeviceAddress to) = 0;
  virtual void download(DeviceAddress from, MutableByteView to) = 0;
  virtual void launch(const Kernel& kernel, DeviceAddress tasks, unsigned count) = 0;
  virtual void wait() = 0;
};

// Thread-safe. A device lives as long as the process, and throws `io` when it fails.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  // Empty if it can run the kernels. Transfers work without them.
  virtual std::string why_no_kernels() = 0;
  virtual std::uint64_t free_memory() = 0;
  // These three return nothing if there is too little memory. Addresses are multiples of kVectorSize.
  virtual std::optional<DeviceBuffer> allocate(std::uint64_t size) = 0;
  virtual std::unique_ptr<DeviceStream> open_stream(std::size_t staging_size) = 0;
  // While the result lives, every device of this kind can read these whole pages at their own address.
  virtual std::shared_ptr<void> pin(MutableByteView pages) = 0;

  // These work at any alignment, and need no device memory.
  void read(DeviceAddress from, MutableByteView to);
  // Positions count elements from `to`, and may be in any order.
  void write(DeviceAddress to, BlockChange change);

  // The bytes that have crossed the bus so far, in either direction.
  std::uint64_t traffic() const { return traffic_; }
  void add_traffic(std::uint64_t size) { traffic_ += size; }

  // True only for the first caller, so that a process hears of missing kernels once.
  bool take_first_complaint() { return !has_complained_.exchange(true); }

 private:
  std::unique_ptr<DeviceStream> open_small_stream();
  void scatter(DeviceAddress to, BlockChange change);

  std::atomic<std::uint64_t> traffic_ = 0;
  std::atomic<bool> has_complained_ = false;
};

inline DeviceAddress address_of(const void* pinned) { return reinterpret_cast<std::uintptr_t>(pinned); }

}  // namespace pulsepack
