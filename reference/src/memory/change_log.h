// Absolute values for some elements of each block: a publisher's undo log, and a follower's redo log.
#pragma once

#include <mutex>

#include "base/file.h"
#include "codec/changes.h"
#include "format/layout.h"
#include "pulsepack/options.h"

namespace pulsepack {

struct BlockChange {
  ConstIndexList positions;  // empty if `values` is the whole block, or nothing
  ByteView values;

  void apply_to(MutableByteView block) const;
};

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

 private:
  struct Entry {
    std::uint32_t count = 0;
    std::uint32_t value_size = 0;
    std::uint64_t spill_offset = 0;
    Buffer words;  // the positions and then the values; empty if spilled
  };

  std::vector<Entry> entries_;
  fs::path scratch_dir_;
  std::mutex mutex_;
  std::uint64_t room_;
  std::optional<File> spill_;
  std::uint64_t spill_size_ = 0;
};

}  // namespace pulsepack
