// Hashes files that have segments as if they had none (spec/features.md), from the blocks of a pass.
#pragma once

#include <map>
#include <mutex>

#include "format/digest_table.h"

namespace pulsepack {

// Gathers the bytes into plain blocks, which start at multiples of the block size. The thread that completes
// one hashes it. Blocks that come in nearly ascending order leave only a few open.
class PlainHasher {
 public:
  PlainHasher(const Layout& layout, DigestScheme scheme) : layout_(layout), scheme_(scheme) {}

  // Thread-safe. Takes each block once, and ignores those of files without segments.
  void add(const BlockPlace& place, ByteView bytes);
  // The same for a file without tensors, whether or not it has segments.
  void add_opaque(const BlockPlace& place, ByteView bytes);
  // Sets the plain hash of each file whose blocks were all added.
  void finish(DigestTable& digests) const;

 private:
  using Key = std::pair<std::uint32_t, std::uint64_t>;  // a file, and the offset of a plain block
  struct OpenBlock {
    Bytes bytes;
    std::size_t filled = 0;
  };

  void fill(const Key& key, std::size_t offset, ByteView bytes);

  const Layout& layout_;
  DigestScheme scheme_;
  std::mutex mutex_;
  std::map<Key, OpenBlock> open_;
  std::vector<Bytes> spare_;
  std::map<std::uint32_t, std::map<std::uint64_t, Digest>> hashes_;  // by file and offset
};

}  // namespace pulsepack
