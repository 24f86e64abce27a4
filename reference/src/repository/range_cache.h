// Keeps what was fetched of immutable objects in memory, for readers that look into many steps of one store.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "base/bytes.h"

namespace pulsepack {

// Thread-safe. It drops what was used least recently.
class RangeCache {
 public:
  explicit RangeCache(std::uint64_t capacity) : RangeCache(capacity, capacity / 4) {}
  RangeCache(std::uint64_t capacity, std::uint64_t largest) : capacity_(capacity), largest_(largest) {}

  // The store's location, the object's key, an offset and a size.
  using Key = std::tuple<std::string, std::string, std::uint64_t, std::uint64_t>;

  bool has_room_for(std::uint64_t size) const { return size <= largest_; }
  std::shared_ptr<const Bytes> find(const Key& key);
  void add(const Key& key, Bytes bytes);
  // Readers verify what they get, so call this after a failure: a repair may have mended the bytes.
  void clear();

 private:
  using Entries = std::list<std::pair<Key, std::shared_ptr<const Bytes>>>;

  std::uint64_t capacity_;
  std::uint64_t largest_;
  std::mutex mutex_;
  std::uint64_t size_ = 0;
  Entries entries_;  // the latest first
  std::map<Key, Entries::iterator> places_;
};

}  // namespace pulsepack
