#include "pulsepack/stats.h"

#include <algorithm>

#include "base/fail.h"
#include "chain/chain_reader.h"
#include "chain/rebuild.h"
#include "checkpoint/input_use.h"
#include "checkpoint/local_checkpoint.h"
#include "pulsepack/advice.h"
#include "stats/estimates.h"
#include "stats/spilled_step.h"
#include "stats/tally.h"
#include "stats/usage.h"

namespace pulsepack {
namespace {

// Rebuilds steps in ascending order, each from the one before.
class StepWalk {
 public:
  StepWalk(const ChainView& view, Verification verification, Workers& workers)
      : view_(view), verification_(verification), workers_(workers) {}

  Snapshot advance_to(const StepRecord& record) {
    contents_ =
        fetch_contents(view_.repository(), view_.identity().run, record, current_ ? &contents_ : nullptr);
    const ItemSet kept = kept_items(*contents_.layout, record);
    const auto spilled = std::make_shared<SpilledStep>(contents_.layout, kept, workers_.runtime());
    Snapshot snapshot{record.step, spilled, kept};
    const auto write = [&](const Block& block) { spilled->write(block); };
    RebuildRequest request{record.serial, &contents_, snapshot.items, {"reading", verification_, write}};
    if (current_) request.current = CurrentStep{current_serial_, current_.get()};
    rebuild_step(view_, std::move(request), workers_);
    current_ = spilled;
    current_serial_ = record.serial;
    return snapshot;
  }

  const Manifest& manifest() const { return contents_.manifest; }

 private:
  const ChainView& view_;
  Verification verification_;
  Workers& workers_;
  StepContents contents_;
  std::shared_ptr<Checkpoint> current_;
  Serial current_serial_ = 0;
};

std::vector<StoredEdge> edges_of(const ChainView& view, const std::vector<StepRecord>& records) {
  std::vector<StoredEdge> edges;
  for (const StepRecord& record : records) {
    for (const EdgeRecord& edge : record.edges) {
      edges.push_back({.step = record.step, .size = edge.total_size, .abandoned = record.abandoned});
      if (!edge.is_anchor()) edges.back().base = view.base_of(edge).step;
    }
  }
  return edges;
}

Stats measure_chain(const ChainView& view, const StatsOptions& options, const Runtime& runtime) {
  std::vector<StepRecord> records = records_in_range(view, options);
  std::vector<StoredEdge> edges = edges_of(view, records);
  std::erase_if(records, [](const StepRecord& record) { return record.abandoned; });
  if (records.empty()) {
    fail(ErrorClass::not_found, {Advice::list_steps},
         "the store keeps no step in that range, and its head is step {}", number_of(view.head().step));
  }

  // Progress is that of the whole run, not of each pass.
  Runtime quiet = runtime;
  quiet.on_progress = nullptr;
  Workers workers(quiet);
  StepWalk walk(view, options.verification, workers);
  Tally tally(walk.advance_to(records.front()), records.size() - 1, options, workers);
  const std::uint64_t step_size = walk.manifest().size;
  ProgressMeter progress(runtime, "measuring", step_size * (records.size() - 1));
  for (std::size_t i = 1; i < records.size(); ++i) {
    Snapshot next = walk.advance_to(records[i]);
    const std::optional<Digest>& parent = walk.manifest().parent;
    tally.add(std::move(next), parent && *parent != records[i - 1].manifest.sha256);
    progress.advance(step_size);
  }
  Stats stats = tally.finish();
  stats.source = view.repository().location();
  stats.metadata = walk.manifest().metadata;
  stats.edges = std::move(edges);
  stats.usage = measure_usage(view, options, runtime);
  return stats;
}

}  // namespace

Stats store_stats(Store& store, const StatsOptions& options, const Runtime& runtime) {
  const Repository repository(store, runtime);
  check_stats_options(options);
  Stats stats;
  ChainReader(repository, {options.trust}).with_chain([&](const ChainView& view) {
    stats = measure_chain(view, options, runtime);
  });
  return stats;
}

Stats pair_stats(const fs::path& old_checkpoint, const fs::path& new_checkpoint, const StatsOptions& options,
                 const Runtime& runtime) {
  check_stats_options(options);
  InputUse use(options.input);
  const auto open = [&](Step step, const fs::path& path) {
    const auto checkpoint =
        std::make_shared<LocalCheckpoint>(path, LocalCheckpoint::Purpose::inspect, options.input);
    use.note(*checkpoint);
    checkpoint->cut_as(checkpoint->files_with_segments(options.input.opaque));
    return Snapshot{step, checkpoint, all_items(checkpoint->layout())};
  };
  const Snapshot base = open(Step{0}, old_checkpoint);
  const Snapshot target = open(Step{1}, new_checkpoint);
  use.report(runtime);
  Workers workers(runtime);
  Tally tally(base, 1, options, workers);
  tally.add(target, false);
  Stats stats = tally.finish();
  base.checkpoint->check_unchanged();
  target.checkpoint->check_unchanged();
  stats.source = old_checkpoint.native() + " to " + new_checkpoint.native();
  return stats;
}

}  // namespace pulsepack
