// Collects what is wrong with a store's objects, so that a check can go on past the first.
#pragma once

#include <mutex>

#include "maintain/reachable.h"
#include "pulsepack/error.h"

namespace pulsepack {

// Whether the store failed to give an object's bytes, so that writing them again would help.
bool is_storage_fault(const Error& error);

// False if `read` meets a storage fault.
bool is_readable(const std::function<void()>& read);

// Tries to put a bad object right, and says whether it did. Called from many threads.
using Mender = std::function<bool(const NamedObject&)>;

// Errors that say nothing about an object, such as a network failure, pass through. Thread-safe, but for
// entries() and clear().
class FaultLog {
 public:
  struct Entry {
    Error error;
    std::optional<NamedObject> object;  // set if the right bytes would mend it
  };

  explicit FaultLog(Mender mender) : mender_(std::move(mender)) {}

  // Runs `check`, and logs its failure against `key` unless that names another object.
  bool passes(const std::string& key, const std::function<void()>& check);
  // For a check that reads `object`. Runs it again if the mender puts the object right.
  bool passes(const NamedObject& object, const std::function<void()>& check);

  void add(const std::string& key, ErrorClass error_class, const std::string& cause);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  void clear() { entries_.clear(); }

 private:
  void log(const Entry& entry);

  Mender mender_;
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

// A pack's bytes, as far as they could be read.
struct SalvagedPack {
  Bytes bytes;
  std::vector<bool> good_runs;
};

// Adds the runs that a reader could still get from `store`'s damaged copy of the pack.
void salvage_runs(Store& store, const Pack& pack, const PackIndex& index, SalvagedPack& salvaged);

}  // namespace pulsepack
