#include "loco/stored_arrays.h"

#include "format/digest.h"
#include "loco/entries.h"
#include "loco/packs.h"

namespace pulsepack::loco {
namespace {

void expand(const Entries& entries, std::span<float> block) {
  std::ranges::fill(block, 0.0F);
  scatter(entries, block);
}

}  // namespace

EntryPacks put_arrays(const Repository& repository, const std::string& prefix, const Arrays& arrays,
                      ThreadPool& pool) {
  std::vector<EntryWriter> writers(pool.size());
  Packed packed =
      pack_blocks(arrays.block_count(), pool, [&](unsigned worker, std::uint64_t block, Bytes& payload) {
        const std::span<float> values = arrays.block(block);
        if (const auto bad = find_non_finite(values)) {
          fail(ErrorClass::bad_checkpoint, "{} is a NaN or an infinity", arrays.describe(block, *bad));
        }
        writers[worker].put({.values = values}, values.size(), payload);
      });
  put_packs(repository, prefix, packed.packs, packed.bytes);
  return std::move(packed.packs);
}

FetchedArrays::FetchedArrays(const Repository& repository, const std::string& prefix, const EntryPacks& packs,
                             const Arrays& target, ThreadPool& pool)
    : target_(target), pool_(pool) {
  if (count_blocks(packs) != target.block_count()) {
    fail(ErrorClass::wrong_base, "it has {} blocks, and the tensors have {}; is this the run's model?",
         count_blocks(packs), target.block_count());
  }
  fetch_packs(repository, prefix, packs, bytes_);
  payloads_ = payloads_of(packs, bytes_);
  std::vector<EntryReader> readers(pool.size());
  std::vector<Scratch<float>> scratch(pool.size());
  std::vector<Digest> hashes(payloads_.size());
  pool.for_each(hashes.size(), [&](unsigned worker, std::uint64_t block) {
    const std::span<float> values = scratch[worker].take(target.block(block).size());
    expand(readers[worker].take(payloads_[block], target, block), values);
    hashes[block] = hash_block(bytes_of_floats(values));
  });
  digest_ = target.digest_from(hashes);
}

void FetchedArrays::commit() const {
  std::vector<EntryReader> readers(pool_.size());
  pool_.for_each(payloads_.size(), [&](unsigned worker, std::uint64_t block) {
    expand(readers[worker].take(payloads_[block], target_, block), target_.block(block));
  });
}

}  // namespace pulsepack::loco
