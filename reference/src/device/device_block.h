// How a source describes a block that a device can make: some bytes there, and the edits to apply to them.
#pragma once

#include <vector>

#include "codec/residual_decoder.h"
#include "device/device.h"

namespace pulsepack {

struct DeviceEdit {
  EditTask task;                          // without its block
  std::optional<std::uint64_t> checksum;  // that the block must have afterwards
};

struct DeviceBlock {
  DeviceBytes start;
  std::vector<DeviceEdit> edits;   // applied to a copy, in order
  bool is_pinned = false;          // the start is in host memory, which any device can read
  bool may_change = false;         // so all kernels must see the same copy of it
  bool starts_at_current = false;  // the start is this block in the reader's current step
};

// Staging memory for the edits of one batch. Thread-safe.
class EditRoom {
 public:
  // The memory will be uploaded to `address`.
  EditRoom(MutableByteView memory, DeviceAddress address) : memory_(memory), address_(address) {}

  // These return nothing once the room is full. `change` lists its positions.
  std::optional<EditTask> add(BlockChange change);
  std::optional<EditTask> add(const Residual& residual);
  // Counts other memory that is held until the batch ends, such as payloads. It has a limit of the same size.
  bool hold(std::uint64_t size);

  bool is_full() const { return used_ > memory_.size() || held_ > memory_.size(); }
  ByteView used() const { return memory_.first(std::min<std::size_t>(used_, memory_.size())); }

 private:
  // Copies the ranks, and returns the room for the values.
  MutableByteView start_task(ConstIndexList ranks, EditTask& task);

  MutableByteView memory_;
  DeviceAddress address_;
  std::atomic<std::uint64_t> used_ = 0;
  std::atomic<std::uint64_t> held_ = 0;
};

constexpr std::uint64_t in_whole_vectors(std::uint64_t size) {
  return divide_up(size, kVectorSize) * kVectorSize;
}

}  // namespace pulsepack
