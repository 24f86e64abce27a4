#include "prune/merge.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/runtime.h"
#include "chain/stored_edges.h"
#include "pipeline/replay.h"

namespace pulsepack {
namespace {

// What a reader fetches of each of the deltas. That is less than their sizes where a later delta replaces a
// block whole, as it does with optimizer state.
std::vector<std::uint64_t> needed_sizes(const ChainView& view, const Path& to_base, const Path& deltas,
                                        const StepRecord& target, const Runtime& runtime) {
  const StepContents contents = fetch_contents(view.repository(), view.identity().run, target);
  const Layout& layout = *contents.layout;
  ReplayInput input = replay_input(to_base.hops, layout, kept_items(layout, target));
  const std::size_t first_hop = input.path.size();
  std::vector<std::uint64_t> sizes;
  for (const Hop& hop : deltas.hops) {
    input.path.push_back(hop);
    sizes.push_back(hop.root.size);
  }
  ReplayPlanner planner(view.repository(), input, runtime);
  const std::uint64_t window = replay_window_size(input.path.size());
  for (std::uint64_t first = 0; first < layout.block_count(); first += window) {
    ChunkFetcher never_started(view.repository(), runtime, {});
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

struct BuiltMerge {
  StepRecord base;
  StepRecord target;
  EdgeRecord edge;
  std::uint64_t replaced = 0;
};

std::optional<BuiltMerge> build_merge(const ChainView& view, const Merge& merge, PathSearch& paths,
                                      Attempt& attempt, const EncodingOptions& encoding, Workers& workers) {
  const std::optional<StepRecord> base = view.find_serial(merge.base);
  const std::optional<StepRecord> target = view.find_serial(merge.target);
  if (!base || !target || target->abandoned ||
      std::ranges::count(target->edges, merge.base, &EdgeRecord::base) != 0)
    return std::nullopt;
  std::vector<std::uint64_t> sizes;
  const Path path = paths.retry([&] {
    Path deltas = paths.plan({merge.target, merge.base});
    if (!deltas.starts_with_anchor())
      sizes = needed_sizes(view, paths.plan({merge.base}), deltas, *target, workers.runtime());
    return deltas;
  });
  if (path.starts_with_anchor()) return std::nullopt;
  const std::uint64_t replaced = std::accumulate(sizes.begin(), sizes.end(), std::uint64_t{0});
  // A merged delta is at least as large as the last delta that it covers, so this needs no encoding.
  if (!saves_enough(sizes.back(), replaced)) return std::nullopt;

  const std::size_t savepoint = attempt.savepoint();
  const EdgeRecord edge = StoredEdges(view, paths, attempt, encoding, workers).build(&*base, *target).record;
  if (saves_enough(edge.total_size, replaced)) return BuiltMerge{*base, *target, edge, replaced};
  attempt.roll_back_to(savepoint);
  return std::nullopt;
}

// Merges of two deltas would add the most bytes to the store, and save readers the fewest.
constexpr Serial kShortestMerge = 4;
constexpr std::size_t kMergeLevels = 61;  // up to 2^62

// Whether a stored delta is about as long as `merge`, and overlaps at least half of it. An insert renumbers
// the later steps, which moves their buckets, and their merged deltas should not be stored a second time.
bool has_similar_delta(const std::vector<StepRecord>& live, const Merge& merge) {
  const auto index_of = [&](Serial serial) {
    return std::ranges::lower_bound(live, serial, {}, &StepRecord::serial) - live.begin();
  };
  const std::ptrdiff_t first = index_of(merge.base);
  const std::ptrdiff_t last = index_of(merge.target);
  const std::ptrdiff_t length = last - first;
  for (std::ptrdiff_t end = first + 1; end < std::min(last + length, std::ssize(live)); ++end) {
    for (const EdgeRecord& edge : live[end].edges) {
      if (edge.is_anchor()) continue;
      const std::ptrdiff_t start = index_of(edge.base);
      const bool is_alike = 3 * (end - start) > 2 * length && 2 * (end - start) < 3 * length;
      if (is_alike && 2 * (std::min(end, last) - std::max(start, first)) >= length) return true;
    }
  }
  return false;
}

// For each power of two, serials fall into buckets of that size, and the first live steps of neighbouring
// buckets are joined. New steps leave those choices as they are. A merge comes after its two halves.
std::vector<Merge> missing_merges(const ChainView& view) {
  std::vector<StepRecord> live = view.all_records();
  std::erase_if(live, [](const StepRecord& record) { return record.abandoned; });
  std::vector<Serial> bucket_starts(kMergeLevels, live.front().serial);
  std::vector<Merge> merges;
  for (const StepRecord& record : live) {
    Serial last_base = kNoBase;
    Serial size = kShortestMerge;
    for (Serial& start : bucket_starts) {
      if ((start - 1) / size == (record.serial - 1) / size) break;
      const Merge merge{start, record.serial};
      if (start != last_base && !has_similar_delta(live, merge)) merges.push_back(merge);
      last_base = std::exchange(start, record.serial);
      size *= 2;
    }
  }
  return merges;
}

// Each commit makes every follower fetch the chain, but an interruption loses the work since the last one.
std::size_t merges_in_a_commit(const ChainView& view) {
  constexpr std::uint64_t kMostMerges = 256;
  constexpr std::uint64_t kMostWork = 4 * kGiB;
  const std::uint64_t size = fetch_manifest(view.repository(), view.identity().run, view.head()).size;
  return std::clamp<std::uint64_t>(kMostWork / (size + 1), 1, kMostMerges);
}

}  // namespace

std::vector<MergedDelta> merge_deltas(const ChainView& chain, std::span<const Merge> merges,
                                      ChainWriter& writer, const EncodingOptions& encoding, Workers& workers,
                                      std::mutex* commit_mutex) {
  const ChainView view = chain.with_cache();
  Attempt attempt(view.repository(), view.chain().generation, workers.runtime());
  PendingEdges pending;
  PathSearch paths(view, workers.runtime(), &pending);
  std::vector<BuiltMerge> built;
  std::vector<MergedDelta> added;
  for (const Merge& merge : merges) {
    throw_if_cancelled(workers.runtime());
    const std::optional<BuiltMerge> one = build_merge(view, merge, paths, attempt, encoding, workers);
    if (!one) continue;
    pending[merge.target].push_back(one->edge);
    built.push_back(*one);
    added.push_back({one->base.step, one->target.step, one->edge.total_size, one->replaced});
  }
  if (built.empty()) return {};
  const auto add_all = [&](const ChainView* current, ChainEdit& edit) {
    for (const BuiltMerge& one : built) edit.add_edge(*current, &one.base, one.target, one.edge);
  };
  const auto lock =
      commit_mutex != nullptr ? std::unique_lock(*commit_mutex) : std::unique_lock<std::mutex>();
  writer.commit(chain, attempt, add_all);
  return added;
}

std::vector<MergedDelta> compact(Store& store, const CompactOptions& options, const Runtime& runtime) {
  const Repository repository(store, runtime);
  Workers workers(runtime);
  ChainWriter writer(repository, options.writer, runtime);
  std::vector<Merge> merges;
  std::size_t batch_size = 1;
  writer.reader().with_chain([&](const ChainView& view) {
    merges = missing_merges(view);
    if (!merges.empty()) batch_size = merges_in_a_commit(view);
  });
  std::vector<MergedDelta> added;
  for (std::span<const Merge> left = merges; !left.empty();) {
    const std::span batch = left.first(std::min(left.size(), batch_size));
    writer.reader().with_chain([&](const ChainView& view) {
      std::ranges::copy(merge_deltas(view, batch, writer, options.encoding, workers),
                        std::back_inserter(added));
    });
    left = left.subspan(batch.size());
  }
  return added;
}

}  // namespace pulsepack
