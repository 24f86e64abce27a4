#include "pulsepack/stats.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "chain/chain_reader.h"
#include "chain/prefetch.h"
#include "chain/rebuild.h"
#include "checkpoint/file_names.h"
#include "checkpoint/input_use.h"
#include "checkpoint/local_checkpoint.h"
#include "pulsepack/advice.h"
#include "repository/origin_stores.h"
#include "repository/parallel.h"
#include "stats/estimates.h"
#include "stats/spilled_step.h"
#include "stats/tally.h"

namespace pulsepack {
namespace {

constexpr std::array kUsageKinds{"weights", "optimizer state", "DCP shards", "other files",
                                 "records and indexes"};
enum UsageKind : std::uint8_t { kWeights, kOptimizer, kDcp, kOtherFiles, kRecords };

UsageKind kind_of_file(const FileEntry& file) {
  const FileClass named = classify_file(file.path);
  if (named.has_optimizer_state) return kOptimizer;
  if (file.path.ends_with(".distcp")) return kDcp;
  return named.role == FileRole::weights || file.kind == FileKind::safetensors ? kWeights : kOtherFiles;
}

void add_edge_usage(const ChainView& view, const StepRecord& record, const EdgeRecord& edge,
                    const Layout& layout, std::span<const UsageKind> kinds, const Runtime& runtime,
                    Usage& usage) {
  Hop hop{edge.root, record.manifest.sha256};
  if (!edge.is_anchor()) hop.base = view.base_of(edge).manifest.sha256;
  if (edge.borrows()) usage.borrowed_size = std::max(usage.borrowed_size, edge.borrowed_size);
  std::uint64_t payloads = 0;
  std::mutex mutex;
  const std::vector<Pack> packs = view.repository().fetch_edge(hop).packs;
  for_each_in_parallel(view.repository(), packs, runtime, [&](const Pack& pack) {
    const PackIndex index = view.repository().fetch_pack_index(pack, edge.root.key);
    const std::scoped_lock lock(mutex);
    for (const CodedBlock& coded : index.blocks) {
      if (coded.block >= layout.block_count()) continue;
      usage.parts[kinds[layout.place_of(coded.block).file]].stored_size += coded.payload_size;
      payloads += coded.payload_size;
    }
  });
  usage.parts[kRecords].stored_size += std::max(edge.total_size, payloads) - payloads;
}

// The steps from `options.from` to `options.to`, abandoned ones too.
std::vector<StepRecord> records_in_range(const ChainView& view, const StatsOptions& options) {
  std::vector<StepRecord> records = view.all_records();
  std::erase_if(records, [&](const StepRecord& record) {
    return record.step < options.from.value_or(record.step) || record.step > options.to.value_or(record.step);
  });
  return records;
}

// What the store saves against the raw checkpoints, by kind of file.
Usage measure_usage(const ChainView& view, const StatsOptions& options, const Runtime& runtime) {
  Usage usage{.total = {"total"}, .origin = view.chain().origin};
  for (const char* kind : kUsageKinds) usage.parts.push_back({kind});
  usage.parts[kRecords].stored_size = view.object().bytes.size();
  for (const ListedObject& page :
       view.repository().list_if_allowed({kPageFolder}).value_or(std::vector<ListedObject>())) {
    if (is_spare_key(page.key)) usage.parts[kRecords].stored_size += page.size;
  }
  std::optional<StepContents> contents;
  std::set<std::string> pages;
  const std::vector<StepRecord> records = records_in_range(view, options);
  std::uint64_t manifests_size = 0;
  for (const StepRecord& record : records) manifests_size += record.manifest.size;
  ProgressMeter progress(runtime, "reading manifests", manifests_size);
  visit_prefetched(view.repository(), records, Prefetched::roots, [&](std::size_t i) {
    const StepRecord& record = records[i];
    progress.advance(record.manifest.size);
    contents =
        fetch_contents(view.repository(), view.identity().run, record, contents ? &*contents : nullptr);
    const Layout& layout = *contents->layout;
    const ItemSet kept = kept_items(layout, record);
    std::vector<UsageKind> kinds;
    for (std::size_t file = 0; file < layout.files().size(); ++file) {
      kinds.push_back(kind_of_file(layout.files()[file]));
      if (kept[layout.item_of_file(file)]) usage.parts[kinds.back()].raw_size += layout.file_size(file);
    }
    usage.parts[kRecords].stored_size += record.manifest.size;
    for (const ObjectRef& page : contents->manifest.stored_pages()) {
      if (pages.insert(page.key).second) usage.parts[kRecords].stored_size += page.size;
    }
    for (const EdgeRecord& edge : record.edges)
      add_edge_usage(view, record, edge, layout, kinds, runtime, usage);
  });
  if (const std::optional<StandIn> stand_in =
          usage.origin ? fetch_stand_in(view.repository()) : std::nullopt) {
    Usage::Part& part = usage.parts.emplace_back(Usage::Part{"copy of the origin", 0, stand_in->root.size});
    for (const NamedObject& object : stand_in->objects()) part.stored_size += object.size;
  }
  std::erase_if(usage.parts, [](const Usage::Part& part) { return part.raw_size + part.stored_size == 0; });
  for (const Usage::Part& part : usage.parts) {
    usage.total.raw_size += part.raw_size;
    usage.total.stored_size += part.stored_size;
  }
  const double price = options.assumptions.price_per_gb_month / 1e9;
  usage.raw_monthly_cost = price * static_cast<double>(usage.total.raw_size);
  usage.stored_monthly_cost = price * static_cast<double>(usage.total.stored_size);
  return usage;
}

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
  StepContents contents;
  std::optional<CurrentStep> current;
  // Rebuilds each step from the one before, whose snapshot the tally still holds.
  const auto advance_to = [&](const StepRecord& record) {
    contents = fetch_contents(view.repository(), view.identity().run, record, current ? &contents : nullptr);
    const ItemSet kept = kept_items(*contents.layout, record);
    const auto spilled = std::make_shared<SpilledStep>(
        view, RebuildRequest{record.serial, &contents, kept, {"reading", options.verification}, current},
        workers);
    current = CurrentStep{record.serial, spilled.get()};
    return Snapshot{record.step, spilled, kept};
  };
  std::optional<Tally> tally;
  std::optional<ProgressMeter> progress;
  std::uint64_t step_size = 0;
  visit_prefetched(view.repository(), records, Prefetched::payloads, [&](std::size_t i) {
    Snapshot next = advance_to(records[i]);
    if (!tally) {
      tally.emplace(std::move(next), records.size() - 1, options, workers);
      step_size = contents.manifest.size;
      progress.emplace(runtime, "measuring", step_size * (records.size() - 1));
      return;
    }
    const std::optional<Digest>& parent = contents.manifest.parent;
    tally->add(std::move(next), parent && *parent != records[i - 1].manifest.sha256);
    progress.value().advance(step_size);
  });
  Stats stats = tally.value().finish();
  stats.source = view.repository().location();
  stats.metadata = contents.manifest.metadata;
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
    stats = measure_chain(view.with_cache(), options, runtime);
  });
  return stats;
}

Usage store_usage(Store& store, const StatsOptions& options, const Runtime& runtime) {
  const Repository repository(store, runtime);
  check_stats_options(options);
  Usage usage;
  ChainReader(repository, {options.trust}).with_chain([&](const ChainView& view) {
    usage = measure_usage(view.with_cache(), options, runtime);
  });
  return usage;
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
