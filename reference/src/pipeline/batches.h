// Cuts a pass into batches, and has a device do what it can of each. The host does all that is left, so it is
// also the fallback for a block that fails on the device.
#pragma once

#include <map>

#include "device/batch.h"
#include "pipeline/block_pass.h"

namespace pulsepack {

class Batches {
 public:
  Batches(const BlockSet& blocks, BlockSource& source, Workers& workers, const BlockPass& pass)
      : blocks_(blocks), source_(source), workers_(workers), pass_(pass) {}

  // Runs the device's part of the batch that starts at this position. Returns its length, which is not 0.
  std::uint64_t begin(std::uint64_t first);
  bool is_on_device() const { return !on_device_.empty(); }
  // Null if the host has to read that block.
  const BatchBlock* made(std::uint64_t position) const;
  void end();

 private:
  struct Slot {
    std::optional<BatchBlock> block;  // empty if it is for the host
    bool has_to_wait = false;         // for a later batch, because this one is full
  };

  Device* usable_device_of(std::uint64_t position);
  std::uint64_t choose_blocks();
  std::optional<BatchBlock> describe(std::uint64_t number, EditRoom& room) const;
  std::size_t run_on_device();
  void give_up_on(Device& device);

  const BlockSet& blocks_;
  BlockSource& source_;
  Workers& workers_;
  const BlockPass& pass_;
  std::map<Device*, bool> is_usable_;
  std::unique_ptr<Workspace> workspace_;
  double share_of_scratch_ = 1;  // that the blocks of a batch may add up to
  std::uint64_t first_ = 0;
  std::vector<Slot> slots_;
  std::vector<BatchBlock*> on_device_;
};

}  // namespace pulsepack
