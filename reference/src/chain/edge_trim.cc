#include <algorithm>

#include "base/fail.h"
#include "chain/stored_edges.h"
#include "pipeline/edge_writer.h"
#include "repository/parallel.h"
#include "repository/reachable.h"

namespace pulsepack {
namespace {

using BlockFilter = std::function<bool(std::uint64_t block)>;

// The kept items with a block that needs a dropped block of the base.
ItemSet items_losing_base(std::span<const PackIndex> indexes, const Layout& layout, const Spans& lost) {
  ItemSet losing(layout.items().size());
  if (lost.empty()) return losing;
  std::vector<bool> self_contained(layout.block_count());
  for (const PackIndex& index : indexes) {
    for (const CodedBlock& coded : index.blocks) self_contained[coded.block] = !needs_base(coded.encoding);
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

// What stays of an edge, as its root and its indexes show.
class StoredEdges::Trim {
 public:
  Trim(const Repository& repository, const EdgeRecord& record, std::optional<StoredStep> base,
       StoredStep target)
      : old(record),
        before(std::move(base)),
        after(std::move(target)),
        layout(*after.contents.layout),
        edge(repository.fetch_edge({old.root, after.record.manifest.sha256,
                                    before ? std::optional(before->record.manifest.sha256) : std::nullopt})),
        kept(after.kept()),
        kept_before(before ? before->kept() : ItemSet()),
        indexes(edge.packs.size()) {
    if (edge.block_count != layout.block_count() ||
        edge.base_block_count != (before ? before->contents.layout->block_count() : 0)) {
      with_error_context(old.root.key,
                         [] { fail(ErrorClass::malformed, "it counts other blocks than its steps have"); });
    }
    ThreadPool(repository.parallelism()).for_each(indexes.size(), [&](unsigned, std::uint64_t i) {
      indexes[i] = repository.fetch_pack_index(edge.packs[i], old.root.key);
    });
    recoded = items_losing_base(indexes, layout,
                                filter_spans(edge.spans, [&](std::uint64_t block, std::uint64_t base_block) {
                                  return kept[layout.place_of(block).item] && !base_stays(base_block);
                                }));
  }

  bool stays(std::uint64_t block) const {
    const std::size_t item = layout.place_of(block).item;
    return kept[item] && !recoded[item];
  }
  bool base_stays(std::uint64_t block) const {
    return kept_before[before->contents.layout->place_of(block).item];
  }
  bool stays_whole(const PackIndex& index) const {
    return std::ranges::all_of(index.blocks, [&](const CodedBlock& coded) { return stays(coded.block); });
  }
  bool recodes() const { return std::ranges::find(recoded, true) != recoded.end(); }

  std::uint64_t size_to_copy() const {
    std::uint64_t size = 0;
    for (const PackIndex& index : indexes) {
      if (stays_whole(index)) continue;
      for (const CodedBlock& coded : index.blocks) size += stays(coded.block) ? coded.payload_size : 0;
    }
    return size;
  }

  const EdgeRecord& old;
  const std::optional<StoredStep> before;
  const StoredStep after;
  const Layout& layout;
  const Edge edge;
  const ItemSet kept;
  const ItemSet kept_before;
  std::vector<PackIndex> indexes;
  ItemSet recoded;
};

// Thread-safe for a trim that recodes nothing.
std::optional<BuiltEdge> StoredEdges::finish(const Trim& trim) {
  const StoredStep& after = trim.after;
  const Step step = after.record.step;
  EdgeBuilder builder(attempt_, after.contents.manifest, trim.layout, trim.kept,
                      trim.before ? &*trim.before : nullptr);
  builder.set_spans(filter_spans(trim.edge.spans, [&](std::uint64_t block, std::uint64_t base_block) {
    return trim.stays(block) && trim.base_stays(base_block);
  }));
  bool has_changed = trim.recodes();
  if (std::optional<Loan> loan = trim.edge.loan) {
    has_changed =
        std::erase_if(loan->blocks, [&](const BorrowedBlock& it) { return !trim.stays(it.block); }) != 0;
    builder.set_loan(std::move(*loan));
  }
  for (std::size_t i = 0; i < trim.indexes.size(); ++i) {
    const Pack& pack = trim.edge.packs[i];
    if (trim.stays_whole(trim.indexes[i])) {
      builder.add_packs({pack});
      continue;
    }
    EdgeWriter writer(attempt_, kind_of(trim.old), step);
    copy_payloads(
        view_.repository(), pack, trim.indexes[i], [&](std::uint64_t block) { return trim.stays(block); },
        writer, workers_.runtime());
    builder.add_packs(writer.finish_packs());
    has_changed = true;
  }
  // Spans of dropped files may stay: they cost nothing, and no reader follows them.
  if (!has_changed) return std::nullopt;
  if (!trim.recodes()) return builder.finish(after.contents);
  std::vector<Hop> path = encode(builder, trim.before, after, trim.recoded);
  BuiltEdge built = builder.finish(after.contents);
  path.push_back(built.hop());
  read_back(path, after, trim.recoded);
  return built;
}

std::optional<BuiltEdge> StoredEdges::trim(const EdgeToTrim& old) {
  return finish({view_.repository(), *old.edge, open(old.base), open(old.target).value()});
}

void StoredEdges::trim_the_light(
    std::span<const EdgeToTrim> edges,
    const std::function<void(const EdgeRecord& old, const std::optional<BuiltEdge>&)>& on_trimmed) {
  if (edges.size() < 2) return;
  const Repository& repository = view_.repository();
  // Together they take about as much memory as one large edge.
  const std::uint64_t most_size = 64 * kMiB / repository.parallelism();
  const StepContents first = open(edges.front().target).value().contents;
  const auto fetch = [&](const StepRecord& record) {
    return StoredStep{record, fetch_contents(repository, view_.identity().run, record, &first)};
  };
  std::uint64_t total_size = 0;
  for (const EdgeToTrim& old : edges) total_size += old.edge->total_size;
  ProgressMeter meter(workers_.runtime(), "trimming", total_size);
  for_each_in_parallel(repository, edges, workers_.runtime(), [&](const EdgeToTrim& old) {
    const Trim trim(repository, *old.edge,
                    old.base != nullptr ? std::optional(fetch(*old.base)) : std::nullopt, fetch(*old.target));
    if (!trim.recodes() && trim.size_to_copy() <= most_size) on_trimmed(*old.edge, finish(trim));
    meter.advance(old.edge->total_size);
  });
}

}  // namespace pulsepack
