// The one pass that reads each block, hashes it and hands it on while it is in cache.
#pragma once

#include <functional>

#include "base/runtime.h"
#include "base/thread_pool.h"
#include "checkpoint/block_source.h"
#include "format/digest.h"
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

  static MutableByteView grown(Bytes& buffer, std::size_t size) {
    if (buffer.size() < size) buffer.resize(size);
    return {buffer.data(), size};
  }

 private:
  const Runtime& runtime_;
  ThreadPool pool_;
  std::vector<Bytes> scratch_;
};

struct VisitedBlock {
  unsigned worker = 0;
  std::size_t slot = 0;  // below ThreadPool::window(), and this block's alone until `in_order` returns
  std::uint64_t block = 0;
  BlockPlace place;
  std::uint64_t checksum = 0;
  // These are empty in `in_order`.
  ByteView bytes;
  std::optional<HeldChange> from_held;  // if the source knows
};

struct BlockPass {
  std::string_view activity;
  // With `checksum`, the hashes in the result are zero.
  Verification hashing = Verification::digest;
  std::function<void(const VisitedBlock&)> in_parallel;
  std::function<void(const VisitedBlock&)> in_order;
  // Whether `in_parallel` can do without the bytes of a block that has `from_held`.
  bool takes_changes = false;
  // For a pass that reads a second block beside each, and can take the checksum on the way.
  struct {
    // Returns the second block, which is fetched into cache while the first is hashed.
    std::function<ByteView(const VisitedBlock&)> read;
    // Returns the first block's checksum.
    std::function<std::uint64_t(const VisitedBlock&, ByteView second)> compare;
  } paired;

  bool changes_will_do() const { return takes_changes && hashing == Verification::checksum; }
};

// Reads each block of the chosen items once, in nearly ascending order. Returns an entry for each item of
// the layout, which is zero for those left out.
std::vector<ItemDigest> visit_blocks(const Layout& layout, const ItemSet& items, BlockSource& source,
                                     Workers& workers, const BlockPass& pass);

}  // namespace pulsepack
