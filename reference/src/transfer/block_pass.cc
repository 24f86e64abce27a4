#include "transfer/block_pass.h"

#include "kernels/checksum.h"

namespace pulsepack {

std::vector<ItemDigest> visit_blocks(const Layout& layout, const ItemSet& items, BlockSource& source,
                                     Workers& workers, const BlockPass& pass) {
  const bool with_hash = pass.hashing == Verification::digest;
  TreeHasher tree;
  std::vector<std::uint64_t> checksums;
  const auto finish_item = [&] {
    const ItemDigest digest{with_hash ? tree.finish() : Digest{}, checksum_of_list(checksums)};
    checksums.clear();
    return digest;
  };

  std::vector<ItemDigest> digests(items.size());
  Spans blocks;  // from a position in the pass to a block
  std::uint64_t block_count = 0;
  std::uint64_t total_size = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Item& item = layout.items()[i];
    if (!items[i]) continue;
    if (item.size == 0) digests[i] = finish_item();
    append_span(blocks, {block_count, item.block_count, item.first_block});
    block_count += item.block_count;
    total_size += item.size;
  }

  ProgressMeter meter(workers.runtime(), pass.activity, total_size);
  std::vector<std::pair<VisitedBlock, Digest>> slots(workers.pool().window());
  const auto produce = [&](unsigned worker, std::uint64_t position) {
    VisitedBlock visited{
        .worker = worker, .slot = position % slots.size(), .block = base_block_of(blocks, position).value()};
    visited.place = layout.place_of(visited.block);
    const TracedBlock traced = source.read_traced(visited.block, workers.scratch(worker, visited.place.size));
    visited.bytes = traced.bytes;
    const ByteView second = pass.paired.read ? pass.paired.read(visited) : ByteView();
    const Digest hash = with_hash ? hash_block(visited.bytes, second) : Digest{};
    if (pass.paired.compare) {
      visited.checksum = pass.paired.compare(visited, second);
    } else {
      visited.checksum = traced.checksum ? *traced.checksum : checksum(visited.bytes);
    }
    visited.from_held = traced.from_held;
    if (visited.from_held && visited.from_held->change.positions.empty())
      visited.from_held->old_checksum = visited.checksum;
    if (pass.in_parallel) pass.in_parallel(visited);
    visited.bytes = {};
    visited.from_held.reset();
    slots[visited.slot] = {visited, hash};
  };
  const auto consume = [&](std::uint64_t position) {
    const auto& [visited, hash] = slots[position % slots.size()];
    if (pass.in_order) pass.in_order(visited);
    if (with_hash) tree.add(hash);
    checksums.push_back(visited.checksum);
    if (checksums.size() == layout.items()[visited.place.item].block_count)
      digests[visited.place.item] = finish_item();
    meter.advance(visited.place.size);
  };
  workers.pool().for_each_ordered(block_count, produce, consume);
  return digests;
}

}  // namespace pulsepack
