// The changes that take a reader from its current bytes to a new step. They are kept aside until that step is
// verified. In-memory updates, `pull` and mirrors all use this, with different storage.
#pragma once

#include <mutex>

#include "codec/changes.h"
#include "pipeline/block_pass.h"

namespace pulsepack {

// The result is valid until this thread's next call.
Changes find_changes(ByteView before, ByteView after, ElementFormat format);
// The change from `before` to `after`, and the one back. Each is a whole block where that is smaller.
BlockChange redo_of(const Changes& changes);
BlockChange undo_of(const Changes& changes);

// Holds one change for each block. Different threads may work on different blocks.
class ChangeStorage {
 public:
  using Buffer = std::vector<std::uint32_t>;

  virtual ~ChangeStorage() = default;
  virtual void put(const Block& block, BlockChange change) = 0;
  // The result may point into `buffer`.
  virtual BlockChange get(std::uint64_t block, Buffer& buffer) const = 0;
};

class ChangeSet {
 public:
  // Both must outlive it. `layout` is that of the new step.
  ChangeSet(const Layout& layout, ChangeStorage& storage) : layout_(layout), storage_(storage) {}

  // Notes how the block differs from the same block of `current`, which is read only if the block's source
  // did not say. Thread-safe, but not alongside the other methods. A later call replaces an earlier one.
  void record(const Block& block, BlockSource& current, bool needs_ascending_positions);

  bool has(std::uint64_t block) const;
  BlockChange get(std::uint64_t block, ChangeStorage::Buffer& buffer) const;
  std::uint64_t old_block_checksum(std::uint64_t block) const { return entries_.at(block).old_checksum; }

  // These go by item, and are empty unless all of it was recorded.
  std::optional<std::uint64_t> old_checksum(std::size_t item) const;
  std::optional<std::uint64_t> new_checksum(std::size_t item) const;

  // A block that is replaced whole counts with all its elements.
  std::uint64_t changed_elements(std::size_t item) const;
  // Flat, ascending indices and their new values. Both outputs have room for changed_elements().
  void read_sparse(std::size_t item, std::span<std::int64_t> indices, MutableByteView values) const;
  // All the new bytes, with the unchanged ones from `current`. The caller checks the result.
  void read_dense(std::size_t item, BlockSource& current, MutableByteView out) const;

 private:
  struct Entry {
    std::uint64_t old_checksum = 0;
    std::uint64_t new_checksum = 0;
    std::size_t value_size = 0;
  };

  std::optional<std::uint64_t> fold(std::size_t item, std::uint64_t Entry::*checksum) const;

  const Layout& layout_;
  ChangeStorage& storage_;
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> entries_;
};

// Whether `count` indices and values take less room than the whole item.
bool is_worth_sparse(const Item& item, std::uint64_t count);

}  // namespace pulsepack
