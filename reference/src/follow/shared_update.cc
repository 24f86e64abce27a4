#include "follow/shared_update.h"

#include <algorithm>

#include "base/bytes.h"

namespace pulsepack {

SharedUpdate::SharedUpdate(const SharedTensors& tensors, const Layout& layout, BlockSource& present)
    : tensors_(tensors),
      present_(present),
      changes_(layout, *this),
      history_(tensors.history()),
      is_first_fill_(history_.count == 0),
      end_(history_.ring_end) {
  table_.blocks.resize(tensors.block_count_);
  reserve(tensors.table_size());
  if (std::exchange(history_.has_bytes, 1) == 0) tensors.save(history_);
}

void SharedUpdate::take(const Block& block) {
  if (!is_first_fill_) return changes_.record(block, present_, true);
  tensors_.memory_.file().write_at(tensors_.offset_of(block.place), block.bytes);
}

void SharedUpdate::put(const Block& block, BlockChange change) {
  const std::optional<std::uint64_t> offset =
      reserve(change.positions.size_bytes() + 2 * change.values.size());
  if (!offset) return tensors_.memory_.change(tensors_.offset_of(block.place), block.place.size, change);

  thread_local Bytes scratch;
  thread_local Bytes record;
  const ByteView old = present_.read(block.number, Workers::grown(scratch, block.place.size));
  record.clear();
  append(record,
         {reinterpret_cast<const std::uint8_t*>(change.positions.data()), change.positions.size_bytes()});
  append(record, change.values);
  if (change.positions.empty()) {
    append(record, old);
  } else {
    const std::size_t width = change.values.size() / change.positions.size();
    record.resize(record.size() + change.values.size());
    std::uint8_t* out = &record[record.size() - change.values.size()];
    for (const std::uint32_t position : change.positions)
      out = std::copy_n(&old[position * width], width, out);
  }
  table_.blocks[block.number] = {tensors_.write_ring(*offset, record), change.positions.size()};
}

BlockChange SharedUpdate::get(std::uint64_t block, Buffer& /*buffer*/) const {
  return tensors_.change_of(table_.blocks[block], SharedTensors::Direction::redo);
}

std::optional<std::uint64_t> SharedUpdate::reserve(std::uint64_t size) {
  const std::scoped_lock lock(mutex_);
  const auto oldest_byte = [&] {
    return history_.count > 1 ? history_.steps[1].table.offset : history_.ring_end;
  };
  while (history_.count > 0 && end_ + size - oldest_byte() > tensors_.ring_size_) drop_oldest_step();
  if (history_.count == 0) return std::nullopt;
  return std::exchange(end_, end_ + size);
}

// The last step to go stays in the first place, as a hint of what the bytes were.
void SharedUpdate::drop_oldest_step() {
  const StepHistory before = history_;
  std::copy_n(&before.steps[1], --history_.count, history_.steps.begin());
  tensors_.save(history_);
  if (before.count == 1) return;
  tensors_.release_ring(before.steps[1].table.offset,
                        before.count > 2 ? before.steps[2].table.offset : before.ring_end);
}

void SharedUpdate::commit(SharedStep step, Workers& workers) {
  if (history_.count == 0) {
    tensors_.apply(table_, workers);
    tensors_.release_ring(0, tensors_.ring_size_);
    history_.steps[history_.count++] = step;
    return tensors_.save(history_);
  }
  Bytes table;
  for (const SharedTensors::BlockEntry& block : table_.blocks) append_le(table, block);
  for (std::size_t i = 0; i < tensors_.layout_->tensors().size(); ++i)
    append_le(table, SharedTensors::TensorChecksums{changes_.old_checksum(i).value(),
                                                    changes_.new_checksum(i).value()});
  step.table = tensors_.write_ring(history_.ring_end, table);
  if (history_.count == StepHistory::kMostSteps) drop_oldest_step();
  history_.steps[history_.count++] = step;
  history_.ring_end = end_;
  history_.is_torn = 1;
  tensors_.save(history_);
  tensors_.apply(table_, workers);
  history_.is_torn = 0;
  tensors_.save(history_);
}

}  // namespace pulsepack
