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

// The merged deltas that a chain has, by the places of their ends among the live steps.
class StoredMerges {
 public:
  explicit StoredMerges(const std::vector<StepRecord>& live) : live_(live) {}

  // An insert gives later steps new serials, and so other buckets. Their merges are still as good as new
  // ones: one stands in for a merge of about its length, if it spans half of that.
  bool stand_in_for(const Merge& merge) const {
    const std::ptrdiff_t first = place_of(merge.base);
    const std::ptrdiff_t last = place_of(merge.target);
    const std::ptrdiff_t length = last - first;
    for (std::ptrdiff_t end = first + 1; end < std::min(last + length, std::ssize(live_)); ++end) {
      for (const EdgeRecord& edge : live_[end].edges) {
        if (edge.is_anchor()) continue;
        const std::ptrdiff_t start = place_of(edge.base);
        const bool is_alike = 3 * (end - start) > 2 * length && 2 * (end - start) < 3 * length;
        if (is_alike && 2 * (std::min(end, last) - std::max(start, first)) >= length) return true;
      }
    }
    return false;
  }

 private:
  std::ptrdiff_t place_of(Serial serial) const {
    return std::ranges::lower_bound(live_, serial, {}, &StepRecord::serial) - live_.begin();
  }

  const std::vector<StepRecord>& live_;
};

// For each power of two, serials fall into buckets of that size, and the first live steps of neighbouring
// buckets are joined. New steps leave those choices as they are. A merge comes after its two halves.
std::vector<Merge> missing_merges(const ChainView& view) {
  std::vector<StepRecord> live = view.all_records();
  std::erase_if(live, [](const StepRecord& record) { return record.abandoned; });
  const StoredMerges stored(live);
  std::vector<Serial> bucket_starts(kMergeLevels, live.front().serial);
  std::vector<Merge> merges;
  for (const StepRecord& record : live) {
    Serial last_base = kNoBase;
    Serial size = kShortestMerge;
    for (Serial& start : bucket_starts) {
      if ((start - 1) / size == (record.serial - 1) / size) break;
      const Merge merge{start, record.serial};
      if (start != last_base && !stored.stand_in_for(merge)) merges.push_back(merge);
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
