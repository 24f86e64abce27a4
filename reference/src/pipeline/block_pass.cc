#include "pipeline/block_pass.h"

#include <algorithm>
#include <memory>

#include "base/error_policy.h"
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

DigestTable run_pass(const BlockSet& blocks, BlockSource& source, Workers& workers, const BlockPass& pass) {
  DigestTable digests;
  ProgressMeter meter(workers.runtime(), pass.activity, blocks.byte_size());
  std::vector<std::pair<Block, std::optional<BlockDigest>>> slots(workers.pool().window());
  std::vector<Bytes> base_scratch(workers.pool().size());
  PlainHasher plain(blocks.layout(), pass.scheme);
  const auto produce = [&](unsigned worker, std::uint64_t position) {
    auto& [done, digest] = slots[position % slots.size()];
    const std::uint64_t number = blocks[position];
    done = {worker, position % slots.size(), number, blocks.layout().place_of(number)};
    digest.reset();
    const bool has_base = pass.base != nullptr && base_block_of(*pass.base_spans, number);
    // Copying a block while it is compared saves a pass, unless something else needs its bytes first.
    const bool settles =
        has_base && pass.settles_blocks && !pass.hashes_bytes() && !blocks.layout().has_segments();
    TracedBlock traced{settles ? source.unsettled(number) : ByteView()};
    const MutableByteView copy = workers.scratch(worker, traced.bytes.size());
    try {
      if (copy.empty())
        traced = source.read_traced(
            number, pass.destination ? pass.destination(done) : workers.scratch(worker, done.place.size));
    } catch (const Error& error) {
      if (!pass.skips_unreadable || !can_replace(Supplier::local_base, error)) throw;
      return;
    }
    Block block{worker, done.slot,           number,      done.place, traced.bytes,
                {},     traced.from_current, traced.sums, copy};
    if (has_base)
      block.base = pass.base->read(number, Workers::grown(base_scratch[worker], block.place.size));
    std::optional<Digest> hash;
    if (pass.hashing == Verification::digest) {
      const WorkTimer timer(workers.runtime(), Phase::verify);
      // This worker's next block, if the workers keep their order.
      const std::uint64_t next = position + workers.pool().size();
      if (pass.hashes_bytes())
        hash = sha256_of(block, source, pass.base,
                         next < blocks.size() ? source.peek(blocks[next]) : ByteView());
      if (!pass.skips_plain_hashes) plain.add(block.place, block.bytes);
    }
    if (pass.process) pass.process(block);
    // XXH3 comes last, because process() may have found it on its way.
    if (pass.hashing == Verification::digest && !hash) hash = hash_block(block.sums());
    if (pass.hashing) digest = {hash.value_or(Digest{}), block.checksum()};
    done.known_sums = block.known_sums;
  };
  const auto consume = [&](std::uint64_t position) {
    const auto& [block, digest] = slots[position % slots.size()];
    if (pass.finish) pass.finish(block);
    if (digest) digests.set(block.number, *digest);
    meter.advance(block.place.size);
  };
  workers.pool().for_each_ordered(blocks.size(), produce, consume);
  plain.finish(digests);
  return digests;
}

std::vector<ItemDigest> hash_items(Checkpoint& checkpoint, DigestScheme scheme, Workers& workers) {
  const Layout& layout = checkpoint.layout();
  const DigestTable digests = run_pass({layout, all_items(layout)}, checkpoint, workers,
                                       {.activity = "hashing", .skips_plain_hashes = true, .scheme = scheme});
  checkpoint.check_unchanged();
  return digests.item_digests(layout);
}

}  // namespace pulsepack
