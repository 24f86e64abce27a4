#include "loco/packs.h"

#include "base/fail.h"
#include "base/sha256.h"
#include "format/digest.h"
#include "loco/entries.h"

namespace pulsepack::loco {
namespace {

constexpr std::uint64_t kFullPack = 63 * kMiB;

std::vector<ByteView> split_packs(const EntryPacks& packs, ByteView bytes) {
  std::vector<ByteView> objects;
  for (const EntryPack& pack : packs) {
    if (pack.size() > bytes.size()) fail(ErrorClass::corrupt, "it is cut short in pack {}", objects.size());
    objects.push_back(bytes.first(pack.size()));
    bytes = bytes.subspan(objects.back().size());
  }
  if (!bytes.empty()) fail(ErrorClass::corrupt, "{} bytes follow its last pack", bytes.size());
  return objects;
}

void expand(const Entries& entries, std::span<float> block) {
  std::ranges::fill(block, 0.0F);
  scatter(entries, block);
}

}  // namespace

Packed pack_blocks(std::uint64_t block_count, ThreadPool& pool,
                   const std::function<void(unsigned, std::uint64_t, Bytes&)>& encode) {
  Packed packed;
  std::size_t pack_start = 0;
  std::vector<Bytes> slots(pool.window());
  pool.for_each_ordered(
      block_count,
      [&](unsigned worker, std::uint64_t block) { encode(worker, block, slots[block % slots.size()]); },
      [&](std::uint64_t block) {
        if (block == 0 || packed.bytes.size() - pack_start >= kFullPack) {
          pack_start = packed.bytes.size();
          append(packed.bytes, object_header(ObjectKind::pack));
          packed.packs.emplace_back();
        }
        const Bytes& payload = slots[block % slots.size()];
        append(packed.bytes, payload);
        packed.packs.back().payload_sizes.push_back(static_cast<std::uint32_t>(payload.size()));
      });
  const std::vector<ByteView> objects = split_packs(packed.packs, packed.bytes);
  pool.for_each(objects.size(),
                [&](unsigned, std::uint64_t i) { packed.packs[i].sha256 = sha256(objects[i]); });
  return packed;
}

std::uint64_t count_blocks(const EntryPacks& packs) {
  std::uint64_t count = 0;
  for (const EntryPack& pack : packs) count += pack.payload_sizes.size();
  return count;
}

std::vector<ByteView> payloads_of(const EntryPacks& packs, ByteView bytes) {
  const std::vector<ByteView> objects = split_packs(packs, bytes);
  std::vector<ByteView> payloads;
  for (std::size_t i = 0; i < packs.size(); ++i) {
    if (sha256(objects[i]) != packs[i].sha256) {
      fail(ErrorClass::corrupt, "its pack {} is damaged: it does not match its hash", packs[i].sha256.hex());
    }
    ByteReader reader(body_of(objects[i], ObjectKind::pack));
    for (const std::uint32_t size : packs[i].payload_sizes) payloads.push_back(reader.take(size));
  }
  return payloads;
}

std::string pack_key(const std::string& prefix, const EntryPack& pack) {
  return prefix + pack.sha256.hex() + ".pack";
}

void put_packs(const Repository& repository, const std::string& prefix, const EntryPacks& packs,
               ByteView bytes) {
  const std::vector<ByteView> objects = split_packs(packs, bytes);
  ThreadPool(repository.parallelism()).for_each(packs.size(), [&](unsigned, std::uint64_t i) {
    repository.put(pack_key(prefix, packs[i]), objects[i]);
  });
}

void fetch_packs(const Repository& repository, const std::string& prefix, const EntryPacks& packs,
                 Bytes& bytes) {
  ThreadPool pool(repository.parallelism());
  std::vector<Bytes> slots(pool.window());
  pool.for_each_ordered(
      packs.size(),
      [&](unsigned, std::uint64_t i) {
        slots[i % slots.size()] = repository.fetch_sized(pack_key(prefix, packs[i]), packs[i].size());
      },
      [&](std::uint64_t i) { append(bytes, std::exchange(slots[i % slots.size()], {})); });
}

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
    hashes[block] = hash_block(DigestScheme::sha256, bytes_of_floats(values));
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
