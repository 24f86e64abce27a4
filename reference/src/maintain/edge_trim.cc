#include <algorithm>

#include "base/fail.h"
#include "maintain/edge_builder.h"
#include "maintain/reachable.h"
#include "transfer/apply_block.h"

namespace pulsepack {
namespace {

using BlockFilter = std::function<bool(std::uint64_t block)>;

// The kept items with a block that needs a dropped block of the base.
ItemSet items_losing_base(Store& store, const EdgeRecord& record, const Edge& edge, const Layout& layout,
                          const Spans& lost) {
  ItemSet losing(layout.items().size());
  if (lost.empty()) return losing;
  std::vector<bool> self_contained(edge.block_count);
  for (const Pack& pack : edge.packs) {
    for (const CodedBlock& coded : fetch_pack_index(store, pack, record.root.key).blocks)
      self_contained[coded.block] = !needs_base(coded.encoding);
  }
  for (const Span& span : lost) {
    for (std::uint64_t block = span.first; block < span.first + span.count; ++block) {
      if (!self_contained[block]) losing[layout.place_of(block).item] = true;
    }
  }
  return losing;
}

void copy_payloads(Store& store, const Pack& pack, const PackIndex& index, const BlockFilter& stays,
                   EdgeWriter& writer, const Runtime& runtime) {
  std::vector<BlockRecipe::Change> copies;
  RunFetcher fetcher(store, runtime, {});
  const std::vector<RunPlace> places = index.run_places();
  for (std::size_t i = 0; i < places.size(); ++i) {
    std::optional<std::uint32_t> run;
    auto offset = static_cast<std::uint32_t>(places[i].first_payload);
    for (const CodedBlock& coded : places[i].blocks) {
      if (stays(coded.block)) {
        if (!run)
          run = fetcher.add_run(pack.key, {places[i].offset, places[i].size}, index.runs[i].sha256, 8 * kMiB);
        fetcher.add_use(*run, coded.block);
        copies.push_back({.coded = coded, .run = *run, .offset = offset});
      }
      offset += coded.payload_size;
    }
  }
  fetcher.start();
  Bytes spilled;
  for (const BlockRecipe::Change& copy : copies) {
    writer.add(copy.coded,
               fetcher.payload(copy.run, {copy.offset, copy.coded.payload_size}, copy.coded.block, spilled));
    fetcher.release(copy.run);
  }
}

void take_packs(EdgeWriter& writer, std::vector<Pack>& packs) {
  for (Pack& pack : writer.finish_packs()) packs.push_back(std::move(pack));
}

}  // namespace

std::optional<BuiltEdge> EdgeBuilder::trim(const EdgeRecord& old, const StepRecord* base,
                                           const StepRecord& target) {
  Store& store = view_.store();
  const std::optional<StepContents> before =
      base != nullptr ? std::optional(contents_of(*base)) : std::nullopt;
  const StepContents after = contents_of(target);
  const Layout& layout = *after.layout;
  const Edge edge = fetch_edge(
      store, {old.root, after.ref.sha256, before ? std::optional(before->ref.sha256) : std::nullopt});
  if (edge.block_count != layout.block_count() ||
      edge.base_block_count != (before ? before->layout->block_count() : 0)) {
    blaming(old.root.key, [] { fail(ErrorClass::malformed, "it counts other blocks than its steps have"); });
  }
  const ItemSet kept = kept_items(layout, target);
  const ItemSet kept_before = before ? kept_items(*before->layout, *base) : ItemSet();
  const auto base_stays = [&](std::uint64_t block) -> bool {
    return kept_before[before->layout->place_of(block).item];
  };
  const ItemSet recoded = items_losing_base(
      store, old, edge, layout, filter_spans(edge.spans, [&](std::uint64_t block, std::uint64_t base_block) {
        return kept[layout.place_of(block).item] && !base_stays(base_block);
      }));
  const BlockFilter stays = [&](std::uint64_t block) {
    const std::size_t item = layout.place_of(block).item;
    return kept[item] && !recoded[item];
  };

  Edge trimmed = edge;
  trimmed.packs.clear();
  EdgeWriter writer(attempt_, kind_of(old), target.step);
  for (const Pack& pack : edge.packs) {
    const PackIndex index = fetch_pack_index(store, pack, old.root.key);
    if (std::ranges::all_of(index.blocks, stays, &CodedBlock::block)) {
      trimmed.packs.push_back(pack);
    } else {
      copy_payloads(store, pack, index, stays, writer, workers_.runtime());
      take_packs(writer, trimmed.packs);
    }
  }
  if (std::ranges::find(recoded, true) != recoded.end()) {
    Replay blocks(store, replay_of(target.serial, layout, recoded), workers_.runtime());
    Bytes decoded;
    const auto add_checked = [&](const CodedBlock& coded, ByteView payload) {
      apply_coded_block(coded, payload, {}, Workers::grown(decoded, layout.place_of(coded.block).size));
      writer.add(coded, payload);
    };
    check_rebuilt(after, recoded,
                  encode_blocks({layout, recoded, blocks, {}}, encoding_, workers_, add_checked).items);
    take_packs(writer, trimmed.packs);
  }
  // A span that is left over costs nothing, and no reader follows it.
  if (trimmed.packs == edge.packs) return std::nullopt;
  trimmed.spans = filter_spans(edge.spans, [&](std::uint64_t block, std::uint64_t base_block) {
    return stays(block) && base_stays(base_block);
  });
  EdgeRecord record = writer.write_root(trimmed, old.base);
  return BuiltEdge{std::move(record), std::move(trimmed)};
}

}  // namespace pulsepack
