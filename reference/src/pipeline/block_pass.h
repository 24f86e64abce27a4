// The one pass over blocks. It reads each block, hashes it, and processes it while it is still in cache.
#pragma once

#include "base/runtime.h"
#include "base/thread_pool.h"
#include "checkpoint/block_source.h"
#include "device/batch.h"
#include "format/spans.h"

namespace pulsepack {

// The threads of one operation, and a block of scratch memory for each.
class Workers {
 public:
  explicit Workers(const Runtime& runtime)
      : runtime_(runtime), pool_(thread_count(runtime)), scratch_(pool_.size()) {}

  const Runtime& runtime() const { return runtime_; }
  ThreadPool& pool() { return pool_; }
  MutableByteView scratch(unsigned worker, std::size_t size) { return grown(scratch_[worker], size); }

  // Starts at a cache line, since vectors that straddle two are slower to store and to load.
  static MutableByteView grown(Bytes& buffer, std::size_t size);

 private:
  const Runtime& runtime_;
  ThreadPool pool_;
  std::vector<Bytes> scratch_;
};

// Some blocks of a layout, in ascending order. The layout must outlive it.
class BlockSet {
 public:
  explicit BlockSet(const Layout& layout) : layout_(&layout) {}
  BlockSet(const Layout& layout, const ItemSet& items);
  // The blocks that the spans map from.
  BlockSet(const Layout& layout, const Spans& spans);

  // They must come after those that are there.
  void append(std::uint64_t first, std::uint64_t count);

  const Layout& layout() const { return *layout_; }
  std::uint64_t size() const { return size_; }
  std::uint64_t byte_size() const { return byte_size_; }
  std::uint64_t operator[](std::uint64_t position) const {
    return base_block_of(by_position_, position).value();
  }

 private:
  const Layout* layout_;
  Spans by_position_;
  std::uint64_t size_ = 0;
  std::uint64_t byte_size_ = 0;
};

struct Block {
  unsigned worker = 0;
  std::size_t slot = 0;  // below ThreadPool::window(), and this block's alone until finish() returns
  std::uint64_t number = 0;
  BlockPlace place;
  // These three are empty in finish().
  ByteView bytes;
  ByteView base;  // if the pass has a base for this block
  std::optional<KnownChange> from_current;
  // Set if a device has made the block. `bytes` and `base` are then empty if it has listed the changes.
  const BatchBlock* on_device = nullptr;
  // process() may set it, if it gets them as a by-product.
  mutable std::optional<Xxh3> known_sums;
  // If this is not empty, `bytes` may change at any moment. process() has to read them once, into this, and
  // set `known_sums`.
  MutableByteView copy;

  const Xxh3& sums() const;
  std::uint64_t checksum() const { return sums().checksum; }
  // The changes from the base, if a device has listed them.
  const Changes* listed_changes() const;
};

struct BlockPass {
  std::string_view activity;
  std::optional<Verification> hashing = Verification::digest;  // empty: not even checksums
  std::function<void(const Block&)> process;                   // in parallel
  std::function<void(const Block&)> finish;                    // in order
  // process() needs no bytes for a block that has `from_current` or listed changes.
  bool takes_changes = false;
  bool skips_unreadable = false;  // such a block is left out of the result
  // Where the source should build a block, in place of scratch memory. It may give other memory all the same.
  std::function<MutableByteView(const Block&)> destination;
  // Read by the target's block numbers, for the blocks that `base_spans` covers.
  BlockSource* base = nullptr;
  const Spans* base_spans = nullptr;
  // With `digest`, a file with segments is also hashed as a whole, unless the caller has no use for that.
  bool skips_plain_hashes = false;
  DigestScheme scheme = DigestScheme::sha256;  // that of the manifest which the result is for
  bool settles_blocks = false;      // process() can deal with Block::copy, for a block that has a base
  Listing listing = Listing::undo;  // what a device says of the changes from `base`

  bool has_base(std::uint64_t block) const { return base != nullptr && base_block_of(*base_spans, block); }
  // Whether hashing needs more of a block than its XXH3.
  bool hashes_bytes() const { return hashing == Verification::digest && scheme == DigestScheme::sha256; }
  bool needs_only_changes() const {
    return takes_changes && !hashes_bytes() && (skips_plain_hashes || hashing != Verification::digest);
  }
};

// Reads each block once, in nearly ascending order. Blocks that lie on a device are hashed and compared
// there. The result does not depend on that, nor on the number of threads.
DigestTable run_pass(const BlockSet& blocks, BlockSource& source, Workers& workers, const BlockPass& pass);

// The digest of each item. Throws `bad_checkpoint` if the checkpoint changes meanwhile.
std::vector<ItemDigest> hash_items(Checkpoint& checkpoint, DigestScheme scheme, Workers& workers);

}  // namespace pulsepack
