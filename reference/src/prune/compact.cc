#include "pulsepack/compact.h"

#include <algorithm>
#include <utility>

#include "pipeline/step_contents.h"
#include "prune/merge.h"

namespace pulsepack {
namespace {

// Merging pairs would add the most bytes of any level, and save the fewest.
constexpr Serial kShortestMerge = 4;
constexpr std::size_t kMergeLevels = 61;  // up to 2^62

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

// A commit costs every follower a fetch, and a stop loses the work since the last one.
std::size_t merges_in_a_commit(const ChainView& view) {
  constexpr std::uint64_t kMostMerges = 256;
  constexpr std::uint64_t kMostWork = 4 * kGiB;
  const std::uint64_t size = fetch_manifest(view.store(), view.identity().run, view.head()).size;
  return std::clamp<std::uint64_t>(kMostWork / (size + 1), 1, kMostMerges);
}

}  // namespace

std::vector<MergedDelta> compact(Store& store, const CompactOptions& options, const Runtime& runtime) {
  Workers workers(runtime);
  ChainWriter writer(store, options.writer, runtime);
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
