#include <algorithm>

#include "base/fail.h"
#include "chain/reachable.h"
#include "chain/stored_edges.h"
#include "pipeline/edge_writer.h"

namespace pulsepack {
namespace {

using BlockFilter = std::function<bool(std::uint64_t block)>;

// The kept items with a block that needs a dropped block of the base.
ItemSet items_losing_base(const Repository& repository, const EdgeRecord& record, const Edge& edge,
                          const Layout& layout, const Spans& lost) {
  ItemSet losing(layout.items().size());
  if (lost.empty()) return losing;
  std::vector<bool> self_contained(edge.block_count);
  for (const Pack& pack : edge.packs) {
    for (const CodedBlock& coded : repository.fetch_pack_index(pack, record.root.key).blocks)
      self_contained[coded.block] = !needs_base(coded.encoding);
  }
  for (const Span& span : lost) {
    for (std::uint64_t block = span.first; block < span.first + span.count; ++block) {
      if (!self_contained[block]) losing[layout.place_of(block).item] = true;
    }
  }
  return losing;
}

void copy_payloads(const Repository& repository, const Pack& pack, const PackIndex& index,
                   const BlockFilter& stays, EdgeWriter& writer, const Runtime& runtime) {
  std::vector<BlockRecipe::Change> copies;
  ChunkFetcher fetcher(repository, runtime, {});
  const std::vector<ChunkPlace> places = index.chunk_places();
  for (std::size_t i = 0; i < places.size(); ++i) {
    std::optional<std::uint32_t> chunk;
    auto offset = static_cast<std::uint32_t>(places[i].first_payload);
    for (const CodedBlock& coded : places[i].blocks) {
      if (stays(coded.block)) {
        if (!chunk)
          chunk = fetcher.add_chunk(pack.key, {places[i].offset, places[i].size}, index.chunks[i].sha256,
                                    8 * kMiB);
        fetcher.add_use(*chunk, coded.block);
        copies.push_back({.coded = coded, .chunk = *chunk, .offset = offset});
      }
      offset += coded.payload_size;
    }
  }
  fetcher.start();
  Bytes spilled;
  for (const BlockRecipe::Change& copy : copies) {
    writer.add(copy.coded, fetcher.payload(copy.chunk, {copy.offset, copy.coded.payload_size},
                                           copy.coded.block, spilled));
    fetcher.release(copy.chunk);
  }
}

}  // namespace

std::optional<BuiltEdge> StoredEdges::trim(const EdgeRecord& old, const StepRecord* base,
                                           const StepRecord& target) {
  const Repository& repository = view_.repository();
  const std::optional<StoredStep> before = open(base);
  const StoredStep after = open(&target).value();
  const Layout& layout = *after.contents.layout;
  const Edge edge = repository.fetch_edge(
      {old.root, target.manifest.sha256, before ? std::optional(base->manifest.sha256) : std::nullopt});
  if (edge.block_count != layout.block_count() ||
      edge.base_block_count != (before ? before->contents.layout->block_count() : 0)) {
    with_error_context(old.root.key,
                       [] { fail(ErrorClass::malformed, "it counts other blocks than its steps have"); });
  }
  const ItemSet kept = kept_items(layout, target);
  const ItemSet kept_before = before ? before->kept() : ItemSet();
  const auto base_stays = [&](std::uint64_t block) -> bool {
    return kept_before[before->contents.layout->place_of(block).item];
  };
  const ItemSet recoded =
      items_losing_base(repository, old, edge, layout,
                        filter_spans(edge.spans, [&](std::uint64_t block, std::uint64_t base_block) {
                          return kept[layout.place_of(block).item] && !base_stays(base_block);
                        }));
  const BlockFilter stays = [&](std::uint64_t block) {
    const std::size_t item = layout.place_of(block).item;
    return kept[item] && !recoded[item];
  };

  EdgeBuilder builder(attempt_, after.contents.manifest, layout, kept, before ? &*before : nullptr);
  builder.set_spans(filter_spans(edge.spans, [&](std::uint64_t block, std::uint64_t base_block) {
    return stays(block) && base_stays(base_block);
  }));
  const bool recodes = std::ranges::find(recoded, true) != recoded.end();
  bool has_changed = recodes;
  for (const Pack& pack : edge.packs) {
    const PackIndex index = repository.fetch_pack_index(pack, old.root.key);
    if (std::ranges::all_of(index.blocks, stays, &CodedBlock::block)) {
      builder.add_packs({pack});
      continue;
    }
    EdgeWriter writer(attempt_, kind_of(old), target.step);
    copy_payloads(repository, pack, index, stays, writer, workers_.runtime());
    builder.add_packs(writer.finish_packs());
    has_changed = true;
  }
  // Spans of dropped files may stay: they cost nothing, and no reader follows them.
  if (!has_changed) return std::nullopt;
  if (!recodes) return builder.finish(after.contents);
  std::vector<Hop> path = encode(builder, before, after, recoded);
  BuiltEdge built = builder.finish(after.contents);
  path.push_back(built.hop());
  read_back(path, after, recoded);
  return built;
}

}  // namespace pulsepack
