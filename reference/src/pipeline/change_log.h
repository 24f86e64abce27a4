// Changes in memory: a follower's redo log, and a publisher's undo log.
#pragma once

#include <map>
#include <memory_resource>
#include <mutex>
#include <thread>

#include "base/file.h"
#include "pipeline/change_set.h"

namespace pulsepack {

// Goes to a scratch file past its budget. Different threads may work on different blocks.
class ChangeLog final : public ChangeStorage {
 public:
  // By default the budget is what a step with 2% of 16-bit weights changed needs, with room to spare.
  ChangeLog(const Layout& layout, const Runtime& runtime, std::optional<std::uint64_t> budget = {});

  void set(std::uint64_t block, BlockChange change);
  void put(const Block& block, BlockChange change) override { set(block.number, change); }
  bool has(std::uint64_t block) const { return entries_[block].value_size != 0; }
  BlockChange get(std::uint64_t block, Buffer& buffer) const override;

  // Swaps the values of a sparse change in memory with those in `memory`, so that doing it again undoes it.
  // False, and nothing done, for any other.
  bool exchange(std::uint64_t block, MutableByteView memory);

  // Drops every change, and frees the memory and the scratch file. Later changes do not get the budget back.
  void release();

 private:
  struct Entry {
    std::uint32_t count = 0;
    std::uint32_t value_size = 0;
    std::uint64_t spill_offset = 0;
    IndexList words;  // the positions and then the values; empty if spilled
    IndexList room;   // the block's allocation in an arena, which a later change may reuse
  };

  std::vector<Entry> entries_;
  fs::path scratch_dir_;
  std::mutex mutex_;
  // One for each thread. In a shared one, all threads would wait for the same new page to be cleared.
  std::map<std::thread::id, std::pmr::monotonic_buffer_resource> arenas_;
  std::uint64_t budget_left_;
  std::optional<File> spill_;
  std::uint64_t spill_size_ = 0;
};

}  // namespace pulsepack
