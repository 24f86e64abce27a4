#include "follow/shared_tensors.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/sha256.h"
#include "follow/shared_copy.h"
#include "kernels/checksum.h"
#include "tensors/names.h"

namespace pulsepack {
namespace {

// Within one page, so that a kill cannot cut a write of it.
constexpr std::uint64_t kHistoryRoom = 4 * kKiB;
static_assert(sizeof(StepHistory) <= kHistoryRoom && std::has_unique_object_representations_v<StepHistory>);

MutableByteView bytes_in(StepHistory& history) {
  return {reinterpret_cast<std::uint8_t*>(&history), sizeof(history)};
}

std::uint64_t checksum_of_history(StepHistory& history) {
  return checksum(bytes_in(history).subspan(sizeof(history.checksum)));
}

// Tensors come first among the items.
std::uint64_t count_tensor_blocks(const Layout& layout) {
  const std::size_t count = layout.tensors().size();
  return count < layout.items().size() ? layout.items()[count].first_block : layout.block_count();
}

std::vector<std::uint64_t> place_tensors(const Layout& layout) {
  constexpr std::uint64_t kAlignment = 64;
  std::vector<std::uint64_t> offsets{kHistoryRoom};
  for (const TensorEntry& tensor : layout.tensors())
    offsets.push_back(offsets.back() + divide_up(tensor.size, kAlignment) * kAlignment);
  return offsets;
}

[[noreturn]] void fail_patch_gone() {
  fail(ErrorClass::wrong_base, "the shared memory no longer has a patch between two of its steps");
}

}  // namespace

std::optional<std::size_t> StepHistory::find(const Digest& manifest) const {
  for (std::size_t i = count; i-- > 0;) {
    if (steps[i].manifest == manifest) return i;
  }
  return std::nullopt;
}

std::string SharedTensors::name_for(const Layout& layout) {
  // Change the number with any structure in the memory, since two releases may run side by side.
  Bytes description;
  append(description, bytes_of("shared tensors 1"));
  for (std::size_t i = 0; i < layout.tensors().size(); ++i) {
    const TensorEntry& tensor = layout.tensors()[i];
    append(description,
           bytes_of(fmt::format("\n{} {} {}", memory_name(layout, i), tensor.dtype, tensor.size)));
    for (const std::uint64_t length : tensor.shape) append_le(description, length);
  }
  return sha256(description).hex().substr(0, 32);
}

// A quarter of the model holds the patch of a step that changes 6% of its 16-bit weights.
SharedTensors::SharedTensors(const fs::path& folder, std::shared_ptr<const Layout> layout,
                             const Runtime& runtime)
    : layout_(std::move(layout)),
      name_(name_for(*layout_)),
      block_count_(count_tensor_blocks(*layout_)),
      offsets_(place_tensors(*layout_)),
      ring_size_(std::max(offsets_.back() / 4, kMiB) + table_size()),
      memory_(folder, {name_, offsets_.back() + ring_size_, offsets_.back()}, runtime) {}

FileLock SharedTensors::take_turn(Workers& workers) {
  FileLock turn = wait_for_lock(memory_.reopen(), workers.runtime());
  StepHistory now = history();
  if (now.is_torn == 0) return turn;
  try {
    apply(*table_of(now.steps.at(now.count - 1)), workers);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::wrong_base) throw;
    now.count = 0;
  }
  now.is_torn = 0;
  save(now);
  return turn;
}

StepHistory SharedTensors::history() const {
  StepHistory history;
  memory_.file().read_at(0, bytes_in(history));
  const bool is_intact = history.checksum == checksum_of_history(history);
  return is_intact && history.count <= StepHistory::kMostSteps ? history : StepHistory{};
}

void SharedTensors::save(StepHistory history) const {
  history.checksum = checksum_of_history(history);
  memory_.file().write_at(0, bytes_in(history));
}

std::uint64_t SharedTensors::table_size() const {
  return block_count_ * sizeof(BlockEntry) + layout_->tensors().size() * sizeof(TensorChecksums);
}

void SharedTensors::for_each_part(
    std::uint64_t offset, std::uint64_t size,
    const std::function<void(std::uint64_t, std::uint64_t, std::uint64_t)>& use) const {
  const std::uint64_t start = offset % ring_size_;
  const std::uint64_t first = std::min(size, ring_size_ - start);
  use(offsets_.back() + start, 0, first);
  if (first < size) use(offsets_.back(), first, size - first);
}

void SharedTensors::read_ring(const RingRange& range, MutableByteView out) const {
  for_each_part(range.offset, out.size(), [&](std::uint64_t at, std::uint64_t skipped, std::uint64_t size) {
    memory_.file().read_at(at, out.subspan(skipped, size));
  });
  if (checksum(out) != range.checksum) fail_patch_gone();
}

RingRange SharedTensors::write_ring(std::uint64_t offset, ByteView bytes) const {
  for_each_part(offset, bytes.size(), [&](std::uint64_t at, std::uint64_t skipped, std::uint64_t size) {
    memory_.file().write_at(at, bytes.subspan(skipped, size));
  });
  return {offset, bytes.size(), checksum(bytes)};
}

void SharedTensors::release_ring(std::uint64_t begin, std::uint64_t end) const {
  for_each_part(begin, end - begin, [&](std::uint64_t at, std::uint64_t, std::uint64_t size) {
    memory_.file().release(at, size);
  });
}

std::shared_ptr<const SharedTensors::Table> SharedTensors::table_of(const SharedStep& step) const {
  const std::pair key(step.table.offset, step.table.checksum);
  const std::scoped_lock lock(mutex_);
  if (const auto known = tables_.find(key); known != tables_.end()) return known->second;
  Bytes bytes(table_size());
  read_ring(step.table, bytes);
  ByteReader fields(bytes);
  auto table = std::make_shared<Table>();
  while (table->blocks.size() < block_count_) table->blocks.push_back(fields.take_le<BlockEntry>());
  while (!fields.rest().empty()) table->tensors.push_back(fields.take_le<TensorChecksums>());
  if (tables_.size() == StepHistory::kMostSteps) tables_.erase(tables_.begin());
  return tables_[key] = std::move(table);
}

BlockChange SharedTensors::change_of(const BlockEntry& entry, Direction direction) const {
  if (entry.range.size == 0) return {};
  thread_local std::vector<std::uint32_t> buffer;
  buffer.resize(std::max<std::size_t>(buffer.size(), divide_up(entry.range.size, 4)));
  const MutableByteView bytes(reinterpret_cast<std::uint8_t*>(buffer.data()), entry.range.size);
  read_ring(entry.range, bytes);
  const ByteView values = bytes.subspan(4 * entry.count);
  const std::size_t half = values.size() / 2;
  return {std::span(buffer).first(entry.count),
          direction == Direction::redo ? values.first(half) : values.last(half)};
}

void SharedTensors::apply(const Table& table, Workers& workers) const {
  workers.pool().for_each(block_count_, [&](unsigned, std::uint64_t block) {
    const BlockPlace place = layout_->place_of(block);
    memory_.change(offset_of(place), place.size, change_of(table.blocks[block], Direction::redo));
  });
}

// The values are absolute, so this is right before, during and after the last patch is applied.
void SharedTensors::undo_to(const StepHistory& history, std::size_t step, std::uint64_t block,
                            MutableByteView bytes) const {
  if (history.is_torn != 0 && step + 1 == history.count)
    change_of(table_of(history.steps[step])->blocks[block], Direction::redo).apply_to(bytes);
  for (std::size_t i = history.count; i-- > step + 1;)
    change_of(table_of(history.steps[i])->blocks[block], Direction::undo).apply_to(bytes);
}

ByteView SharedTensors::read_block(const StepHistory& history, std::size_t step, std::uint64_t block,
                                   MutableByteView scratch) const {
  if (block >= block_count_) fail(ErrorClass::wrong_base, "the shared memory holds only tensors");
  const std::uint64_t offset = offset_of(layout_->place_of(block));
  if (step + 1 >= history.count && history.is_torn == 0) return memory_.view(offset, scratch);
  memory_.file().read_at(offset, scratch);
  undo_to(history, step, block, scratch);
  return scratch;
}

void SharedTensors::read_tensor(const StepHistory& history, std::size_t step, std::size_t tensor,
                                Bytes& values) const {
  const Item& item = layout_->items()[tensor];
  values.resize(item.size);
  memory_.file().read_at(offsets_[tensor], values);
  for (std::uint64_t block = item.first_block; block < item.first_block + item.block_count; ++block) {
    const BlockPlace place = layout_->place_of(block);
    undo_to(history, step, block, std::span(values).subspan(place.item_offset, place.size));
  }
}

std::uint64_t SharedTensors::read_changes(const StepHistory& history, std::size_t from, std::size_t to,
                                          std::size_t tensor, std::uint64_t start, TensorPatch& patch) const {
  const Item& item = layout_->items()[tensor];
  const unsigned width = item.format.width;
  const bool is_forward = from < to;
  while (from != to) {
    const std::shared_ptr<const Table> table = table_of(history.steps[is_forward ? ++from : from--]);
    // A patch that has also mended damage does not lead from what an engine holds.
    const auto [before, after] = table->tensors[tensor];
    if (start != (is_forward ? before : after)) fail_patch_gone();
    start = is_forward ? after : before;
    TensorPatch hop;
    for (std::uint64_t i = 0; i < item.block_count; ++i) {
      const BlockChange change =
          change_of(table->blocks[item.first_block + i], is_forward ? Direction::redo : Direction::undo);
      append(hop.values, change.values);
      for (std::size_t k = 0; k < change.values.size() / width; ++k) {
        const std::uint64_t position = change.positions.empty() ? k : change.positions[k];
        hop.indices.push_back(static_cast<std::int64_t>(i * (kBlockSize / width) + position));
      }
    }
    merge_sparse(patch, std::move(hop), width);
  }
  return start;
}

}  // namespace pulsepack
