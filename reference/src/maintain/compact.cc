#include "pulsepack/compact.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "chain/chain_writer.h"
#include "maintain/chain_races.h"
#include "maintain/edge_builder.h"

namespace pulsepack {
namespace {

// Merging pairs would add the most bytes of any level, and save the fewest.
constexpr Serial kShortestMerge = 4;
constexpr std::size_t kMergeLevels = 61;  // up to 2^62

struct Merge {
  Serial base = 0;
  Serial target = 0;
};

bool has_edge_from(const StepRecord& record, Serial base) {
  return std::ranges::find(record.edges, base, &EdgeRecord::base) != record.edges.end();
}

// For each power of two, serials fall into buckets of that size, and the first live steps of neighbouring
// buckets are joined. New steps leave those choices as they are. A merge comes after its two halves.
std::vector<Merge> missing_merges(const ChainView& view) {
  std::vector<Serial> bucket_starts;
  std::vector<Merge> merges;
  for (const StepRecord& record : view.all_records()) {
    if (record.abandoned) continue;
    if (bucket_starts.empty()) bucket_starts.assign(kMergeLevels, record.serial);
    Serial last_base = kNoBase;
    Serial size = kShortestMerge;
    for (Serial& start : bucket_starts) {
      if ((start - 1) / size == (record.serial - 1) / size) break;
      if (start != last_base && !has_edge_from(record, start)) merges.push_back({start, record.serial});
      last_base = std::exchange(start, record.serial);
      size *= 2;
    }
  }
  return merges;
}

// What a reader fetches of each of the deltas. That is less than their sizes where a later delta replaces a
// block whole, as it does with optimizer state.
std::vector<std::uint64_t> needed_sizes(const ChainView& view, const Path& deltas, Serial base,
                                        const StepRecord& target, const Runtime& runtime) {
  const StepContents contents = fetch_contents(view.store(), view.identity().run, target);
  const Layout& layout = *contents.layout;
  ReplayInput input{plan_path(view, {base}).value().hops, &layout,
                    identity_spans(layout, kept_items(layout, target)), layout.block_count()};
  const std::size_t first_hop = input.path.size();
  std::vector<std::uint64_t> sizes;
  for (const Hop& hop : deltas.hops) {
    input.path.push_back(hop);
    sizes.push_back(hop.root.size);
  }
  ReplayPlanner planner(view.store(), input);
  const std::uint64_t window = replay_window_size(input.path.size());
  for (std::uint64_t first = 0; first < layout.block_count(); first += window) {
    RunFetcher never_started(view.store(), runtime, {});
    for (const BlockRecipe& recipe :
         planner.plan(first, std::min(window, layout.block_count() - first), never_started)) {
      for (const BlockRecipe::Change& change : recipe.changes) {
        if (change.hop >= first_hop) sizes[change.hop - first_hop] += change.coded.payload_size;
      }
    }
  }
  return sizes;
}

bool saves_enough(std::uint64_t size, std::uint64_t replaced) { return size <= replaced - replaced / 20; }

ChainChange adding_merged_delta(const StepRecord& base, const StepRecord& target, const EdgeRecord& edge) {
  return [&](const ChainView* current, ChainEdit& edit) {
    const auto as_built = [&](const StepRecord& built) {
      std::optional<StepRecord> record = current->find_serial(built.serial);
      if (!record || record->manifest != built.manifest || record->dropped_files != built.dropped_files)
        fail(ErrorClass::conflict, "step {} was pruned meanwhile; compact again", number_of(built.step));
      return std::move(*record);
    };
    as_built(base);
    StepRecord record = as_built(target);
    if (has_edge_from(record, base.serial))
      fail(ErrorClass::conflict, "another writer is compacting the store; let it finish");
    record.edges.push_back(edge);
    edit.replaced[target.serial] = std::move(record);
  };
}

std::optional<MergedDelta> merge_deltas(const ChainView& view, const Merge& merge, ChainWriter& writer,
                                        const EncodingOptions& encoding, Workers& workers) {
  const std::optional<StepRecord> base = view.find_serial(merge.base);
  const std::optional<StepRecord> target = view.find_serial(merge.target);
  if (!base || !target || target->abandoned || has_edge_from(*target, merge.base)) return std::nullopt;
  const Path path = plan_path(view, {merge.target, merge.base}).value();
  if (path.starts_with_anchor()) return std::nullopt;
  const std::vector<std::uint64_t> sizes = needed_sizes(view, path, merge.base, *target, workers.runtime());
  const std::uint64_t replaced = std::accumulate(sizes.begin(), sizes.end(), std::uint64_t{0});
  // The last delta's changes have to be in the merged one too, so this is known without encoding it.
  if (!saves_enough(sizes.back(), replaced)) return std::nullopt;

  Attempt attempt(view.store(), view.chain().generation, workers.runtime());
  const EdgeRecord edge = EdgeBuilder(view, attempt, encoding, workers).build(&*base, *target).record;
  if (!saves_enough(edge.total_size, replaced)) return std::nullopt;
  const std::vector<std::string> old_pages =
      writer.commit(view, attempt, adding_merged_delta(*base, *target, edge));
  for (const std::string& key : old_pages) view.store().remove(key);
  return MergedDelta{base->step, target->step, edge.total_size, replaced};
}

}  // namespace

std::vector<MergedDelta> compact(Store& store, const CompactOptions& options, const Runtime& runtime) {
  Workers workers(runtime);
  ChainWriter writer(store, options.writer, runtime);
  const auto load = [&] { return writer.load(); };
  ChainView view = load();
  std::vector<Merge> merges;
  retry_on_newer_chain(view, load, [&] { merges = missing_merges(view); });
  std::vector<MergedDelta> added;
  for (const Merge& merge : merges) {
    throw_if_cancelled(runtime);
    std::optional<MergedDelta> delta;
    retry_on_newer_chain(view, load,
                         [&] { delta = merge_deltas(view, merge, writer, options.encoding, workers); });
    if (!delta) continue;
    added.push_back(*delta);
    view = load();
  }
  return added;
}

}  // namespace pulsepack
