// Whole lists of tensors in a store, as a snapshot holds them.
#pragma once

#include "loco/arrays.h"
#include "loco/objects.h"
#include "repository/repository.h"

namespace pulsepack::loco {

// Stores the values as packs whose keys start with `prefix`.
EntryPacks put_arrays(const Repository& repository, const std::string& prefix, const Arrays& arrays,
                      ThreadPool& pool);

// Values that were fetched and checked, and have not replaced those of their target yet.
class FetchedArrays {
 public:
  FetchedArrays(const Repository& repository, const std::string& prefix, const EntryPacks& packs,
                const Arrays& target, ThreadPool& pool);
  FetchedArrays(const FetchedArrays&) = delete;

  const Digest& digest() const { return digest_; }
  void commit() const;

 private:
  const Arrays& target_;
  ThreadPool& pool_;
  Bytes bytes_;
  std::vector<ByteView> payloads_;
  Digest digest_;
};

}  // namespace pulsepack::loco
