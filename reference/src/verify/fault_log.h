// Collects what is wrong with a store's objects, so that a check can go on past the first.
#pragma once

#include <mutex>

#include "base/error_policy.h"
#include "repository/reachable.h"

namespace pulsepack {

// Tries to repair an object, and returns whether it did. Called from many threads.
using ObjectRepairer = std::function<bool(const NamedObject&)>;

// Errors that say nothing about an object, such as a network failure, pass through. Thread-safe, except
// entries() and clear().
class FaultLog {
 public:
  struct Entry {
    Error error;
    std::optional<NamedObject> object;  // set if writing the right bytes would repair it
  };

  explicit FaultLog(ObjectRepairer repairer = nullptr) : repairer_(std::move(repairer)) {}

  // Runs `check`, and logs its failure against `key` unless the error names another object.
  bool passes(const std::string& key, const std::function<void()>& check);
  // The same for a check that reads `object`. Runs it again if the object could be repaired.
  bool passes(const NamedObject& object, const std::function<void()>& check);

  void add(const std::string& key, ErrorClass error_class, const std::string& cause);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  void clear() { entries_.clear(); }

 private:
  void log(const Entry& entry);

  ObjectRepairer repairer_;
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

// A pack's bytes, as far as they could be read.
struct SalvagedPack {
  Bytes bytes;
  std::vector<bool> good_chunks;
};

// Adds the chunks that a reader could still get from the repository's damaged copy of the pack.
void salvage_chunks(const Repository& repository, const Pack& pack, const PackIndex& index,
                    SalvagedPack& salvaged);

}  // namespace pulsepack
