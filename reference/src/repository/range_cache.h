// Keeps what was fetched or decoded of immutable objects in memory, for readers that come back to them.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <typeindex>

#include "base/bytes.h"

namespace pulsepack {

// Thread-safe. It drops what was used least recently.
class RangeCache {
 public:
  explicit RangeCache(std::uint64_t capacity) : RangeCache(capacity, capacity / 4) {}
  RangeCache(std::uint64_t capacity, std::uint64_t largest) : capacity_(capacity), largest_(largest) {}

  // The store's location, the name of an object, and two numbers that tell its parts apart.
  using Key = std::tuple<std::string, std::string, std::uint64_t, std::uint64_t>;

  bool has_room_for(std::uint64_t size) const { return size <= largest_; }
  template <typename Value>
  std::shared_ptr<const Value> find(Key key) {
    return std::static_pointer_cast<const Value>(find_entry({typeid(Value), std::move(key)}));
  }
  template <typename Value>
  void add(Key key, std::shared_ptr<const Value> value, std::uint64_t size) {
    add_entry({{typeid(Value), std::move(key)}, std::move(value), size});
  }
  // Readers verify what they get, so call this after a failure: a repair may have mended the bytes.
  void clear();

 private:
  using TypedKey = std::pair<std::type_index, Key>;
  struct Entry {
    TypedKey key;
    std::shared_ptr<const void> value;
    std::uint64_t size = 0;
  };
  using Entries = std::list<Entry>;

  std::shared_ptr<const void> find_entry(const TypedKey& key);
  void add_entry(Entry entry);

  std::uint64_t capacity_;
  std::uint64_t largest_;
  std::mutex mutex_;
  std::uint64_t size_ = 0;
  Entries entries_;  // the latest first
  std::map<TypedKey, Entries::iterator> places_;
};

}  // namespace pulsepack
