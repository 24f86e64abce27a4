#include "pipeline/block_pass.h"

#include <algorithm>
#include <memory>

#include "base/error_policy.h"
#include "pipeline/batches.h"
#include "pipeline/plain_hasher.h"

namespace pulsepack {
namespace {

// A hash is reused only after the bytes are compared, never on the strength of an equal checksum.
Digest sha256_of(const Block& block, const BlockSource& source, const BlockSource* base, ByteView next) {
  if (const BlockDigest* known = source.known_digest(block.number)) return known->hash;
  const BlockDigest* of_base = block.base.empty() ? nullptr : base->known_digest(block.number);
  if (of_base != nullptr && (block.base.data() == block.bytes.data() ||
                             std::memcmp(block.base.data(), block.bytes.data(), block.bytes.size()) == 0)) {
    return of_base->hash;
  }
  return hash_block(DigestScheme::sha256, block.bytes, block.base.empty() ? next : block.base);
}

// Fetches the bytes only if the pass cannot do without them.
TracedBlock take_from_device(const BatchBlock& made, const BlockPass& pass, MutableByteView scratch) {
  TracedBlock traced;
  if (pass.hashing) traced.sums = made.checksums.block;
  if (pass.takes_changes && pass.base == nullptr && made.recipe.starts_at_current) {
    if (made.recipe.edits.empty()) traced.from_current = KnownChange{};
    if (made.changes)
      traced.from_current = {{made.changes->positions, made.changes->news}, made.checksums.base};
  }
  if (pass.destination || (pass.process && !made.changes && !traced.from_current))
    traced.bytes = made.read(scratch);
  return traced;
}

class Pass {
 public:
  Pass(const BlockSet& blocks, BlockSource& source, Workers& workers, const BlockPass& pass)
      : blocks_(blocks),
        source_(source),
        workers_(workers),
        pass_(pass),
        meter_(workers.runtime(), pass.activity, blocks.byte_size()),
        base_scratch_(workers.pool().size()),
        plain_(blocks.layout(), pass.scheme),
        batches_(blocks, source, workers, pass) {}

  DigestTable run() && {
    for (std::uint64_t first = 0; first < blocks_.size();) {
      const std::uint64_t count = batches_.begin(first);
      // A device leaves so little work for each block that taking turns would cost more than the work.
      if (batches_.is_on_device() && !pass_.finish) {
        run_in_any_order(first, count);
      } else {
        run_in_order(first, count);
      }
      batches_.end();
      first += count;
    }
    plain_.finish(digests_);
    return std::move(digests_);
  }

 private:
  struct Done {
    Block block;
    std::optional<BlockDigest> digest;
  };

  void run_in_order(std::uint64_t first, std::uint64_t count) {
    std::vector<Done> slots(workers_.pool().window());
    workers_.pool().for_each_ordered(
        count,
        [&](unsigned worker, std::uint64_t i) {
          slots[i % slots.size()] = produce(first + i, worker, i % slots.size());
        },
        [&](std::uint64_t i) { consume(slots[i % slots.size()]); });
  }

  void run_in_any_order(std::uint64_t first, std::uint64_t count) {
    std::vector<Done> all(count);
    workers_.pool().for_each(
        count, [&](unsigned worker, std::uint64_t i) { all[i] = produce(first + i, worker, worker); });
    for (const Done& done : all) consume(done);
  }

  // Fills in all but the base.
  Block read(Block block, bool has_base) {
    // Copying a block while it is compared saves a pass, unless something else needs its bytes first.
    if (has_base && pass_.settles_blocks && !pass_.hashes_bytes() && !blocks_.layout().has_segments()) {
      block.bytes = source_.unsettled(block.number);
      block.copy = workers_.scratch(block.worker, block.bytes.size());
      if (!block.copy.empty()) return block;
    }
    const MutableByteView scratch =
        pass_.destination ? pass_.destination(block) : workers_.scratch(block.worker, block.place.size);
    if (block.on_device != nullptr) source_.skip(block.number);
    const TracedBlock traced = block.on_device != nullptr ? take_from_device(*block.on_device, pass_, scratch)
                                                          : source_.read_traced(block.number, scratch);
    block.bytes = traced.bytes;
    block.from_current = traced.from_current;
    block.known_sums = traced.sums;
    return block;
  }

  // Empty unless the scheme is SHA-256.
  std::optional<Digest> hash_bytes(const Block& block, std::uint64_t position) {
    if (pass_.hashing != Verification::digest) return std::nullopt;
    if (const BatchBlock* made = block.on_device) {
      if (!pass_.hashes_bytes()) return std::nullopt;
      return root_of_leaves(std::span(made->leaves).first(divide_up(made->size, kLeafSize)));
    }
    const WorkTimer timer(workers_.runtime(), Phase::verify);
    // This worker's next block, if the workers keep their order.
    const std::uint64_t next = position + workers_.pool().size();
    std::optional<Digest> hash;
    if (pass_.hashes_bytes())
      hash = sha256_of(block, source_, pass_.base,
                       next < blocks_.size() ? source_.peek(blocks_[next]) : ByteView());
    if (!pass_.skips_plain_hashes) plain_.add(block.place, block.bytes);
    return hash;
  }

  Done produce(std::uint64_t position, unsigned worker, std::size_t slot) {
    const std::uint64_t number = blocks_[position];
    Done done{{worker, slot, number, blocks_.layout().place_of(number)}};
    const bool has_base = pass_.has_base(number);
    Block block = done.block;
    block.on_device = batches_.made(position);
    try {
      block = read(block, has_base);
    } catch (const Error& error) {
      if (!pass_.skips_unreadable || !can_replace(Supplier::local_base, error)) throw;
      return done;
    }
    if (has_base && !block.bytes.empty())
      block.base = pass_.base->read(number, Workers::grown(base_scratch_[worker], block.place.size));
    std::optional<Digest> hash = hash_bytes(block, position);
    if (pass_.process) pass_.process(block);
    // XXH3 comes last, because process() may have found it on its way.
    if (pass_.hashing == Verification::digest && !hash) hash = hash_block(block.sums());
    if (pass_.hashing) done.digest = {hash.value_or(Digest{}), block.checksum()};
    done.block.known_sums = block.known_sums;
    return done;
  }

  void consume(const Done& done) {
    if (pass_.finish) pass_.finish(done.block);
    if (done.digest) digests_.set(done.block.number, *done.digest);
    meter_.advance(done.block.place.size);
  }

  const BlockSet& blocks_;
  BlockSource& source_;
  Workers& workers_;
  const BlockPass& pass_;
  DigestTable digests_;
  ProgressMeter meter_;
  std::vector<Bytes> base_scratch_;
  PlainHasher plain_;
  Batches batches_;
};

}  // namespace

MutableByteView Workers::grown(Bytes& buffer, std::size_t size) {
  constexpr std::size_t kCacheLine = 64;
  if (buffer.size() < size + kCacheLine) buffer.resize(size + kCacheLine);
  void* start = buffer.data();
  std::size_t room = buffer.size();
  return {static_cast<std::uint8_t*>(std::align(kCacheLine, size, start, room)), size};
}

BlockSet::BlockSet(const Layout& layout, const ItemSet& items) : layout_(&layout) {
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (items[i]) append(layout.items()[i].first_block, layout.items()[i].block_count);
  }
}

BlockSet::BlockSet(const Layout& layout, const Spans& spans) : layout_(&layout) {
  for (const Span& span : spans) append(span.first, span.count);
}

void BlockSet::append(std::uint64_t first, std::uint64_t count) {
  append_span(by_position_, {size_, count, first});
  size_ += count;
  for (const std::uint64_t end = first + count; first < end;) {
    const BlockPlace place = layout_->place_of(first);
    const Item& item = layout_->items()[place.item];
    const std::uint64_t in_item = std::min(end, item.first_block + item.block_count) - first;
    const BlockPlace last = layout_->place_of(first + in_item - 1);
    byte_size_ += last.item_offset + last.size - place.item_offset;
    first += in_item;
  }
}

const Xxh3& Block::sums() const {
  if (!known_sums) known_sums = xxh3_of(bytes);
  return *known_sums;
}

const Changes* Block::listed_changes() const {
  return on_device != nullptr && on_device->changes ? &*on_device->changes : nullptr;
}

DigestTable run_pass(const BlockSet& blocks, BlockSource& source, Workers& workers, const BlockPass& pass) {
  return Pass(blocks, source, workers, pass).run();
}

std::vector<ItemDigest> hash_items(Checkpoint& checkpoint, DigestScheme scheme, Workers& workers) {
  const Layout& layout = checkpoint.layout();
  const DigestTable digests = run_pass({layout, all_items(layout)}, checkpoint, workers,
                                       {.activity = "hashing", .skips_plain_hashes = true, .scheme = scheme});
  checkpoint.check_unchanged();
  return digests.item_digests(layout);
}

}  // namespace pulsepack
