// The hash trees and checksums of spec/digests.md.
#pragma once

#include <vector>

#include "format/layout.h"
#include "kernels/checksum.h"

namespace pulsepack {

struct ItemDigest {
  Digest hash;
  std::uint64_t checksum = 0;
  bool operator==(const ItemDigest&) const = default;
};

// Folds consecutive subtrees into a root. All but the last must have the same power-of-two number of leaves.
class TreeHasher {
 public:
  void add(const Digest& subtree);
  // Also makes the object ready for the next tree. With nothing added, it is the hash of an empty item.
  Digest finish();

 private:
  void join_last_two();

  std::vector<Digest> stack_;
  std::uint64_t count_ = 0;
};

// The root of the subtree over one block. `upcoming` is as for hash_leaves().
Digest hash_block(DigestScheme scheme, ByteView block, ByteView upcoming = {});
// The same for the scheme `xxh3`, which needs no pass of its own.
Digest hash_block(const Xxh3& sums);
inline Digest hash_block(DigestScheme scheme, ByteView block, const Xxh3& sums) {
  return scheme == DigestScheme::xxh3 ? hash_block(sums) : hash_block(scheme, block);
}
// The same from the SHA-256 of its leaves.
Digest root_of_leaves(std::span<const Digest> leaves);

std::uint64_t checksum_of_list(std::span<const std::uint64_t> checksums);

// `items` has one entry for each item of the layout, by this scheme.
Digests digests_of(DigestScheme scheme, const Layout& layout, std::span<const ItemDigest> items);

// The item's hash as it is without segments, which depends on its bytes alone.
const Digest& plain_hash_of(const Layout& layout, std::span<const ItemDigest> items, std::size_t item);

// Whether the files have their segments in the same places, so that equal bytes give equal blocks.
bool are_cut_alike(const FileEntry& one, const FileEntry& other);

// What the hashes of two items say of their bytes. `stated` rests on plain hashes alone, which a manifest may
// state falsely.
enum class Sameness { different, stated, same };
Sameness compare_items(const Layout& one, std::span<const ItemDigest> one_items, std::size_t one_item,
                       const Layout& other, std::span<const ItemDigest> other_items, std::size_t other_item);

}  // namespace pulsepack
