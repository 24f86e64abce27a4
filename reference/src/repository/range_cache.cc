#include "repository/range_cache.h"

namespace pulsepack {

void RangeCache::clear() {
  const std::scoped_lock lock(mutex_);
  places_.clear();
  entries_.clear();
  size_ = 0;
}

std::shared_ptr<const void> RangeCache::find_entry(const TypedKey& key) {
  const std::scoped_lock lock(mutex_);
  const auto place = places_.find(key);
  if (place == places_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, place->second);
  return entries_.front().value;
}

void RangeCache::add_entry(Entry entry) {
  constexpr std::uint64_t kBookkeepingSize = 512;
  const std::scoped_lock lock(mutex_);
  if (!has_room_for(entry.size) || places_.contains(entry.key)) return;
  entry.size += kBookkeepingSize;
  size_ += entry.size;
  entries_.push_front(std::move(entry));
  places_.emplace(entries_.front().key, entries_.begin());
  for (; size_ > capacity_; entries_.pop_back()) {
    size_ -= entries_.back().size;
    places_.erase(entries_.back().key);
  }
}

}  // namespace pulsepack
