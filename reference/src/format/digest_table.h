// The hash and checksum of each block that a pass has read, from which the digests of items follow.
#pragma once

#include <functional>
#include <unordered_map>

#include "format/digest.h"

namespace pulsepack {

// The hash is zero where only checksums were taken.
using BlockDigest = ItemDigest;

// These return nothing if `find` fails for a block of the item.
std::optional<ItemDigest> digest_of_item(const Item& item,
                                         const std::function<const BlockDigest*(std::uint64_t)>& find);
std::optional<std::uint64_t> checksum_of_item(
    const Item& item, const std::function<std::optional<std::uint64_t>(std::uint64_t)>& find);

// The same checksum, from all the bytes of an item.
std::uint64_t checksum_of_item(ByteView bytes);

// Sparse, because a small manifest can claim 2^27 blocks. Not thread-safe while it is written.
class DigestTable {
 public:
  void set(std::uint64_t block, const BlockDigest& digest) { blocks_[block] = digest; }
  const BlockDigest* find(std::uint64_t block) const;
  void merge(DigestTable other) {
    blocks_.merge(other.blocks_);
    plain_hashes_.merge(other.plain_hashes_);
  }
  const std::unordered_map<std::uint64_t, BlockDigest>& blocks() const { return blocks_; }

  // By file, for the files with segments that were hashed whole.
  void set_plain_hash(std::uint32_t file, const Digest& hash) { plain_hashes_[file] = hash; }
  const std::map<std::uint32_t, Digest>& plain_hashes() const { return plain_hashes_; }
  Layout with_plain_hashes(const Layout& layout) const;

  std::optional<ItemDigest> item_digest(const Item& item) const;
  std::optional<std::uint64_t> item_checksum(const Item& item) const;
  // One for each item of the layout, and zero for those that were not read.
  std::vector<ItemDigest> item_digests(const Layout& layout) const;

 private:
  std::unordered_map<std::uint64_t, BlockDigest> blocks_;
  std::map<std::uint32_t, Digest> plain_hashes_;
};

// For a table that has all blocks, and the plain hashes that the layout lacks.
Digests digests_of_pass(DigestScheme scheme, const Layout& layout, const DigestTable& found);

}  // namespace pulsepack
