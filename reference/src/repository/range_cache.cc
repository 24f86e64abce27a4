#include "repository/range_cache.h"

namespace pulsepack {

void RangeCache::clear() {
  const std::scoped_lock lock(mutex_);
  places_.clear();
  entries_.clear();
  size_ = 0;
}

std::shared_ptr<const Bytes> RangeCache::find(const Key& key) {
  const std::scoped_lock lock(mutex_);
  const auto place = places_.find(key);
  if (place == places_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, place->second);
  return entries_.front().second;
}

void RangeCache::add(const Key& key, Bytes bytes) {
  const std::scoped_lock lock(mutex_);
  if (places_.contains(key)) return;
  size_ += bytes.size();
  entries_.emplace_front(key, std::make_shared<const Bytes>(std::move(bytes)));
  places_[key] = entries_.begin();
  for (; size_ > capacity_; entries_.pop_back()) {
    size_ -= entries_.back().second->size();
    places_.erase(entries_.back().first);
  }
}

}  // namespace pulsepack
