#include "pulsepack/compact.h"

#include <algorithm>
#include <utility>

#include "pipeline/step_contents.h"
#include "prune/merge.h"

namespace pulsepack {
namespace {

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
