#include "pipeline/change_set.h"

#include <algorithm>

#include "kernels/checksum.h"

namespace pulsepack {
namespace {

BlockChange smaller_of(const Changes& changes, ByteView values, ByteView whole) {
  const BlockChange listed{changes.positions, values};
  return listed.is_sparse(changes.format.width, changes.size) ? listed : BlockChange{{}, whole};
}

}  // namespace

Changes find_changes(ByteView before, ByteView after, ElementFormat format) {
  thread_local ChangeFinder finder;
  return finder.find(before, after, format);
}

BlockChange redo_of(const Changes& changes) { return smaller_of(changes, changes.news, changes.block); }
BlockChange undo_of(const Changes& changes) { return smaller_of(changes, changes.olds, changes.base); }

void ChangeSet::record(const Block& block, BlockSource& current, bool needs_ascending_positions) {
  Entry entry{block.checksum(), block.checksum()};
  BlockChange change;
  if (block.from_current) {
    change = block.from_current->change;
    if (needs_ascending_positions) change = ascending(change, block.bytes);
    if (!change.values.empty()) entry.old_checksum = block.from_current->old_checksum;
  } else {
    thread_local Bytes scratch;
    const ByteView old = current.read(block.number, Workers::grown(scratch, block.place.size));
    change = redo_of(find_changes(old, block.bytes, layout_.items()[block.place.item].format));
    if (!change.values.empty()) entry.old_checksum = checksum(old);
  }
  entry.value_size = change.values.size();
  if (entry.value_size != 0) storage_.put(block, change);
  const std::scoped_lock lock(mutex_);
  entries_[block.number] = entry;
}

bool ChangeSet::has(std::uint64_t block) const {
  const auto entry = entries_.find(block);
  return entry != entries_.end() && entry->second.value_size != 0;
}

BlockChange ChangeSet::get(std::uint64_t block, ChangeStorage::Buffer& buffer) const {
  return has(block) ? storage_.get(block, buffer) : BlockChange{};
}

std::optional<std::uint64_t> ChangeSet::fold(std::size_t item, std::uint64_t Entry::*checksum) const {
  return checksum_of_item(layout_.items()[item], [&](std::uint64_t block) {
    const auto entry = entries_.find(block);
    return entry != entries_.end() ? std::optional(entry->second.*checksum) : std::nullopt;
  });
}

std::optional<std::uint64_t> ChangeSet::old_checksum(std::size_t item) const {
  return fold(item, &Entry::old_checksum);
}
std::optional<std::uint64_t> ChangeSet::new_checksum(std::size_t item) const {
  return fold(item, &Entry::new_checksum);
}

std::uint64_t ChangeSet::changed_elements(std::size_t item) const {
  const Item& extent = layout_.items()[item];
  std::uint64_t size = 0;
  for (std::uint64_t i = 0; i < extent.block_count; ++i) {
    if (has(extent.first_block + i)) size += entries_.at(extent.first_block + i).value_size;
  }
  return size / extent.format.width;
}

void ChangeSet::read_sparse(std::size_t item, std::span<std::int64_t> indices, MutableByteView values) const {
  const Item& extent = layout_.items()[item];
  const unsigned width = extent.format.width;
  ChangeStorage::Buffer buffer;
  Bytes scratch;
  std::size_t done = 0;
  for (std::uint64_t i = 0; i < extent.block_count; ++i) {
    BlockChange change = get(extent.first_block + i, buffer);
    if (!std::ranges::is_sorted(change.positions)) {
      // ascending() picks the values up from a block.
      const MutableByteView block = Workers::grown(scratch, std::min(kBlockSize, extent.size));
      change.apply_to(block);
      change = ascending(change, block);
    }
    std::ranges::copy(change.values, values.subspan(done * width).begin());
    for (std::size_t k = 0; k < change.values.size() / width; ++k) {
      const std::uint64_t position = change.positions.empty() ? k : change.positions[k];
      indices[done++] = static_cast<std::int64_t>(i * (kBlockSize / width) + position);
    }
  }
}

void ChangeSet::read_dense(std::size_t item, BlockSource& current, MutableByteView out) const {
  const Item& extent = layout_.items()[item];
  ChangeStorage::Buffer buffer;
  for (std::uint64_t i = 0; i < extent.block_count; ++i) {
    const MutableByteView block =
        out.subspan(i * kBlockSize, std::min(kBlockSize, extent.size - i * kBlockSize));
    const BlockChange change = get(extent.first_block + i, buffer);
    if (change.values.size() != block.size()) {
      const ByteView old = current.read(extent.first_block + i, block);
      if (old.data() != block.data()) kernels().copy_bytes(old, block.data());
    }
    change.apply_to(block);
  }
}

bool is_worth_sparse(const Item& item, std::uint64_t count) {
  const std::uint64_t index_size = item.size / item.format.width > INT32_MAX ? 8 : 4;
  return count * (index_size + item.format.width) < item.size;
}

}  // namespace pulsepack
