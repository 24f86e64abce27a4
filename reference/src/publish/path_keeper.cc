#include "publish/path_keeper.h"

#include "base/fail.h"
#include "chain/planner.h"

namespace pulsepack {
namespace {

// A restore then fetches less than one and a half anchors.
constexpr double kDearShareOfAnchor = 0.48;
// Merging more often would add more bytes to the store than the anchors that it saves.
constexpr std::uint64_t kDeltasPerMerge = 64;
constexpr std::uint64_t kFewestDeltasPerMerge = 16;
// Where most weights change at each step, cost alone would give every step an anchor beside its delta.
constexpr std::size_t kFewestDeltasPerAnchor = 8;

struct Tail {
  Serial start = kNoBase;  // the latest step that an anchor or a merged delta leads to
  std::uint64_t deltas = 0;
};

Tail tail_of(const ChainView& view, StepRecord record) {
  std::uint64_t deltas = 0;
  for (; record.edges.size() == 1 && !record.has_anchor(); ++deltas)
    record = view.base_of(record.edges.front());
  return {record.serial, deltas};
}

bool is_dear(const ChainView& view, const StepRecord& record, const Manifest& manifest) {
  const std::optional<Path> path = plan_path(view, {record.serial});
  if (!path) return true;
  std::uint64_t size = path->total_size() + view.object().bytes.size() + record.manifest.size;
  for (const ObjectRef& page : manifest.stored_pages()) size += page.size;
  const auto anchor_size = static_cast<double>(path->hops.front().total_size);
  return static_cast<double>(size) > (1 + kDearShareOfAnchor) * anchor_size &&
         (path->hops.size() > kFewestDeltasPerAnchor ||
          record.serial - view.chain().last_anchor_serial >= kFewestDeltasPerAnchor);
}

}  // namespace

bool shorten_path(const StepRecord& record, const Manifest& manifest, ChainWriter& writer,
                  const EncodingOptions& encoding, Workers& workers) {
  bool needs_anchor = false;
  try {
    writer.reader().with_chain([&](const ChainView& view) {
      needs_anchor = is_dear(view, record, manifest);
      const Tail tail = tail_of(view, record);
      // A merge is cheaper than an anchor, so it is tried first, unless it would cover only a few steps.
      if (tail.deltas % kDeltasPerMerge != 0 && !(needs_anchor && tail.deltas >= kFewestDeltasPerMerge))
        return;
      if (!merge_deltas(view, std::array{Merge{tail.start, record.serial}}, writer, encoding, workers)
               .empty())
        needs_anchor = is_dear(writer.load(), record, manifest);
    });
  } catch (const Error& error) {
    notify(workers.runtime(), fmt::format("step {} is published, but its deltas were not merged: {}",
                                          number_of(record.step), error.what()));
  }
  return needs_anchor;
}

}  // namespace pulsepack
