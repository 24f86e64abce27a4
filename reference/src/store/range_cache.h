// Keeps what was fetched of immutable objects in memory, for readers that look into many steps of one store.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "pulsepack/store.h"

namespace pulsepack {

// Thread-safe. It drops what was used least recently.
class RangeCache {
 public:
  explicit RangeCache(std::uint64_t capacity) : capacity_(capacity) {}

  // The same store, with its ranges and immutable objects read through the cache, which must outlive it.
  std::shared_ptr<Store> in_front_of(std::shared_ptr<Store> store);
  // Readers verify what they get, so call this after a failure: a repair may have mended the bytes.
  void clear();

 private:
  class CachedStore;
  using Key = std::tuple<std::string, std::string, std::uint64_t, std::uint64_t>;
  using Entries = std::list<std::pair<Key, std::shared_ptr<const Bytes>>>;

  std::shared_ptr<const Bytes> find(const Key& key);
  void add(const Key& key, Bytes bytes);

  std::uint64_t capacity_;
  std::mutex mutex_;
  std::uint64_t size_ = 0;
  Entries entries_;  // the latest first
  std::map<Key, Entries::iterator> places_;
};

}  // namespace pulsepack
