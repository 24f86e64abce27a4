// The memory of a publisher's copy: on the host, pinned there, or on a device.
#pragma once

#include "device/device_block.h"
#include "pipeline/block_pass.h"
#include "pulsepack/tensor_publisher.h"

namespace pulsepack {

// Different threads may work on different ranges.
class CopyMemory {
 public:
  // Its bytes are not initialised.
  explicit CopyMemory(std::uint64_t size);

  // Moves or pins the memory for a capture of these blocks. `is_new` says that it has no contents yet.
  void settle(const BlockSource& source, const BlockSet& blocks, CopyPlace place, bool is_new,
              Workers& workers);
  // True in the child of a fork(), for memory that only the parent has.
  bool is_lost() const { return forks_ != fork_count() && (device_ != nullptr || is_pinned_); }

  // Null while it is on the host.
  Device* device() const { return device_; }
  std::optional<DeviceBlock> on_device(std::uint64_t offset) const;
  // As BlockSource::read().
  ByteView read(std::uint64_t offset, MutableByteView scratch) const;
  void write(std::uint64_t offset, std::size_t size, BlockChange change);

 private:
  bool move_to_device(Device& device, bool is_new, Workers& workers);
  void move_to_host(Workers& workers);
  bool pin(Device& device);

  std::uint64_t size_;
  std::shared_ptr<std::uint8_t> host_;
  bool is_pinned_ = false;
  bool may_pin_ = true;
  Device* device_ = nullptr;
  DeviceBuffer buffer_;
  std::uint64_t forks_ = 0;  // when it was pinned or moved
};

}  // namespace pulsepack
