// The payloads of all blocks of a model, in packs. In memory the packs lie one after the other.
#pragma once

#include "loco/arrays.h"
#include "loco/objects.h"
#include "repository/repository.h"

namespace pulsepack::loco {

struct Packed {
  EntryPacks packs;
  Bytes bytes;
};

// Calls `encode` for each block, on the pool's threads.
Packed pack_blocks(std::uint64_t block_count, ThreadPool& pool,
                   const std::function<void(unsigned worker, std::uint64_t block, Bytes& payload)>& encode);

std::uint64_t count_blocks(const EntryPacks& packs);

// Authenticates the packs, and returns the payload of each block.
std::vector<ByteView> payloads_of(const EntryPacks& packs, ByteView bytes);

// In a store, the key of a pack is a prefix and its hash.
std::string pack_key(const std::string& prefix, const EntryPack& pack);
void put_packs(const Repository& repository, const std::string& prefix, const EntryPacks& packs,
               ByteView bytes);
// Appends them to `bytes`, for payloads_of() to authenticate.
void fetch_packs(const Repository& repository, const std::string& prefix, const EntryPacks& packs,
                 Bytes& bytes);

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
