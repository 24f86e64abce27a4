// Absolute values for some elements of each block: a publisher's undo log, and a follower's redo log.
#pragma once

#include <memory_resource>
#include <mutex>

#include "base/file.h"
#include "codec/block_change.h"
#include "codec/changes.h"
#include "format/layout.h"
#include "pulsepack/options.h"

namespace pulsepack {

// The result is valid until this thread's next call.
Changes find_changes(ByteView before, ByteView after, ElementFormat format);
// What leads from `before` to `after`, and what leads back. Each is a whole block where that is smaller.
BlockChange redo_of(const Changes& changes);
BlockChange undo_of(const Changes& changes);

// Goes to a scratch file past its budget. Different threads may work on different blocks.
class ChangeLog {
 public:
  using Buffer = std::vector<std::uint32_t>;

  // By default the budget is what a step with 2% of 16-bit weights changed needs, with room to spare.
  ChangeLog(const Layout& layout, const Runtime& runtime, std::optional<std::uint64_t> budget = {});

  void set(std::uint64_t block, BlockChange change);
  bool has(std::uint64_t block) const { return entries_[block].value_size != 0; }
  // `buffer` takes a change that was spilled.
  BlockChange get(std::uint64_t block, Buffer& buffer) const;

  // Swaps the values of a sparse change in memory with those in `memory`, so that doing it again undoes it.
  // False, and nothing done, for any other.
  bool exchange(std::uint64_t block, MutableByteView memory);

  // Drops every change, and gives back the memory and the scratch file. The budget stays spent.
  void release();

 private:
  struct Entry {
    std::uint32_t count = 0;
    std::uint32_t value_size = 0;
    std::uint64_t spill_offset = 0;
    IndexList words;  // the positions and then the values; empty if spilled
    IndexList room;   // what the block has taken of the arena
  };

  std::vector<Entry> entries_;
  fs::path scratch_dir_;
  std::mutex mutex_;
  std::pmr::monotonic_buffer_resource arena_;
  std::uint64_t budget_left_;
  std::optional<File> spill_;
  std::uint64_t spill_size_ = 0;
};

}  // namespace pulsepack
