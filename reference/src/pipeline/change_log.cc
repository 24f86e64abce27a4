#include "pipeline/change_log.h"

#include <algorithm>
#include <utility>

#include "base/huge_pages.h"
#include "base/runtime.h"
#include "kernels/elements.h"

namespace pulsepack {
namespace {

MutableByteView bytes_in(IndexList words) {
  return {reinterpret_cast<std::uint8_t*>(words.data()), words.size() * sizeof(std::uint32_t)};
}

}  // namespace

ChangeLog::ChangeLog(const Layout& layout, const Runtime& runtime, std::optional<std::uint64_t> budget)
    : entries_(layout.block_count()),
      scratch_dir_(scratch_dir(runtime)),
      budget_left_(budget.value_or(layout.total_size() / 13 + 64 * kMiB)) {}

void ChangeLog::set(std::uint64_t block, BlockChange change) {
  Entry entry{.count = static_cast<std::uint32_t>(change.positions.size()),
              .value_size = static_cast<std::uint32_t>(change.values.size()),
              .room = entries_[block].room};
  const std::size_t words = entry.count + divide_up(entry.value_size, sizeof(std::uint32_t));
  const std::size_t size = words * sizeof(std::uint32_t);
  if (words > entry.room.size()) {
    const std::scoped_lock lock(mutex_);
    if (size <= budget_left_) {
      auto& arena = arenas_.try_emplace(std::this_thread::get_id(), &huge_page_memory()).first->second;
      entry.room = {static_cast<std::uint32_t*>(arena.allocate(size)), words};
      budget_left_ -= size;
    } else {
      if (!spill_) spill_ = File::scratch(scratch_dir_);
      entry.spill_offset = std::exchange(spill_size_, spill_size_ + size);
    }
  }
  if (words <= entry.room.size()) {
    entry.words = entry.room.first(words);
    std::ranges::copy(change.positions, entry.words.begin());
    std::ranges::copy(change.values, bytes_in(entry.words.subspan(entry.count)).begin());
  } else {
    const ByteView positions{reinterpret_cast<const std::uint8_t*>(change.positions.data()),
                             change.positions.size_bytes()};
    spill_->write_at(entry.spill_offset, positions);
    spill_->write_at(entry.spill_offset + positions.size(), change.values);
  }
  entries_[block] = entry;
}

BlockChange ChangeLog::get(std::uint64_t block, Buffer& buffer) const {
  const Entry& entry = entries_[block];
  ConstIndexList words = entry.words;
  if (words.empty() && has(block)) {
    buffer.resize(entry.count + divide_up(entry.value_size, sizeof(std::uint32_t)));
    spill_->read_at(entry.spill_offset,
                    bytes_in(buffer).first(entry.count * sizeof(std::uint32_t) + entry.value_size));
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

void ChangeLog::release() {
  std::ranges::fill(entries_, Entry{});
  arenas_.clear();
  spill_.reset();
  spill_size_ = 0;
}

}  // namespace pulsepack
