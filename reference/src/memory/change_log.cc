#include "memory/change_log.h"

#include <algorithm>

#include "base/runtime.h"
#include "kernels/elements.h"

namespace pulsepack {
namespace {

MutableByteView bytes_in(ChangeLog::Buffer& words) {
  return {reinterpret_cast<std::uint8_t*>(words.data()), words.size() * sizeof(std::uint32_t)};
}

BlockChange smaller_of(const Changes& changes, ByteView values, ByteView whole) {
  if (changes.positions.size_bytes() + values.size() >= whole.size()) return {{}, whole};
  return {changes.positions, values};
}

}  // namespace

void BlockChange::apply_to(MutableByteView block) const {
  if (positions.empty()) {
    std::ranges::copy(values, block.begin());
    return;
  }
  with_element_type(values.size() / positions.size(), [block, at = positions, from = values]<typename T>(T) {
    // The hardware cannot guess these addresses, and would wait for memory at each.
    constexpr std::size_t kAhead = 32;
    for (std::size_t i = 0; i < at.size(); ++i) {
      if (i + kAhead < at.size()) __builtin_prefetch(block.data() + at[i + kAhead] * sizeof(T), 1);
      set_element(block, at[i], element_at<T>(from, i));
    }
  });
}

Changes find_changes(ByteView before, ByteView after, ElementFormat format) {
  thread_local ChangeFinder finder;
  return finder.find(before, after, format);
}

BlockChange redo_of(const Changes& changes) { return smaller_of(changes, changes.news, changes.block); }
BlockChange undo_of(const Changes& changes) { return smaller_of(changes, changes.olds, changes.base); }

ChangeLog::ChangeLog(const Layout& layout, const Runtime& runtime, std::optional<std::uint64_t> budget)
    : entries_(layout.block_count()),
      scratch_dir_(scratch_dir(runtime)),
      room_(budget.value_or(layout.total_size() / 13 + 64 * kMiB)) {}

void ChangeLog::set(std::uint64_t block, BlockChange change) {
  Entry entry{static_cast<std::uint32_t>(change.positions.size()),
              static_cast<std::uint32_t>(change.values.size())};
  entry.words.resize(entry.count + divide_up(entry.value_size, sizeof(std::uint32_t)));
  const MutableByteView bytes = bytes_in(entry.words);
  std::ranges::copy(change.positions, entry.words.begin());
  std::ranges::copy(change.values, bytes.subspan(change.positions.size_bytes()).begin());

  std::unique_lock lock(mutex_);
  room_ += bytes_in(entries_[block].words).size();
  entries_[block] = {};
  if (bytes.size() <= room_) {
    room_ -= bytes.size();
  } else {
    if (!spill_) spill_ = File::scratch(scratch_dir_);
    entry.spill_offset = spill_size_;
    spill_size_ += bytes.size();
    lock.unlock();
    spill_->write_at(entry.spill_offset, bytes);
    entry.words = Buffer();
  }
  entries_[block] = std::move(entry);
}

BlockChange ChangeLog::get(std::uint64_t block, Buffer& buffer) const {
  const Entry& entry = entries_[block];
  ConstIndexList words = entry.words;
  if (words.empty() && has(block)) {
    buffer.resize(entry.count + divide_up(entry.value_size, sizeof(std::uint32_t)));
    spill_->read_at(entry.spill_offset, bytes_in(buffer));
    words = buffer;
  }
  return {words.first(entry.count),
          {reinterpret_cast<const std::uint8_t*>(words.subspan(entry.count).data()), entry.value_size}};
}

bool ChangeLog::exchange(std::uint64_t block, MutableByteView memory) {
  Entry& entry = entries_[block];
  if (entry.count == 0 || entry.words.empty()) return false;
  const ConstIndexList at(entry.words.data(), entry.count);
  const MutableByteView values = bytes_in(entry.words).subspan(at.size_bytes());
  with_element_type(entry.value_size / entry.count, [=]<typename T>(T) {
    for (std::size_t i = 0; i < at.size(); ++i) {
      const T old = element_at<T>(memory, at[i]);
      set_element(memory, at[i], element_at<T>(values, i));
      set_element(values, i, old);
    }
  });
  return true;
}

}  // namespace pulsepack
