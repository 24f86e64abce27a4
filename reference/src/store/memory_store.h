// A store in memory, for tests and simulation. A subclass can override methods to count or fail calls.
#pragma once

#include <map>
#include <mutex>

#include "pulsepack/store.h"

namespace pulsepack {

class MemoryStore : public Store {
 public:
  std::string location() const override { return "memory"; }
  void get_range(const std::string& key, ByteRange range, const ByteSink& sink) override;
  VersionedObject get(const std::string& key, std::uint64_t max_size,
                      const std::optional<ObjectVersion>& known) override;
  std::optional<std::uint64_t> size_of(const std::string& key) override;
  void put(const std::string& key, ByteView bytes) override;
  bool compare_and_swap(const std::string& key, ByteView bytes,
                        const std::optional<ObjectVersion>& expected) override;
  void remove(const std::string& key) override;
  // Visits in key order.
  void list(const std::string& prefix, const std::function<void(const ListedObject&)>& visit) override;
  StoreCapabilities capabilities() const override {
    return {.needs_probe = false, .may_replace_absent = false};
  }
  unsigned parallelism() const override { return 2; }

  struct Object {
    Bytes bytes;
    ObjectVersion version;  // a decimal number that rises with each write to the store
  };
  // The object as it is now, without a copy. Null if it is absent.
  std::shared_ptr<const Object> find(const std::string& key) const;
  // Removes all objects, and keeps the memory of the large ones for the next. Nothing may be reading them.
  void recycle();

 private:
  void write_locked(const std::string& key, ByteView bytes);

  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Object>> objects_;
  std::multimap<std::size_t, Bytes> spares_;  // by capacity
  std::uint64_t writes_ = 0;
};

}  // namespace pulsepack
