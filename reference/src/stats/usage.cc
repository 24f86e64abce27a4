#include "stats/usage.h"

#include <algorithm>
#include <set>

#include "base/runtime.h"
#include "chain/chain_reader.h"
#include "chain/lost_chain.h"
#include "chain/spare_chain.h"
#include "checkpoint/file_names.h"
#include "pipeline/step_contents.h"
#include "repository/repository.h"
#include "stats/estimates.h"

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
                    const Layout& layout, std::span<const UsageKind> kinds, Usage& usage) {
  Hop hop{edge.root, record.manifest.sha256};
  if (!edge.is_anchor()) hop.base = view.base_of(edge).manifest.sha256;
  std::uint64_t payloads = 0;
  for (const Pack& pack : view.repository().fetch_edge(hop).packs) {
    for (const CodedBlock& coded : view.repository().fetch_pack_index(pack, edge.root.key).blocks) {
      if (coded.block >= layout.block_count()) continue;
      usage.parts[kinds[layout.place_of(coded.block).file]].stored_size += coded.payload_size;
      payloads += coded.payload_size;
    }
  }
  usage.parts[kRecords].stored_size += std::max(edge.total_size, payloads) - payloads;
}

}  // namespace

std::vector<StepRecord> records_in_range(const ChainView& view, const StatsOptions& options) {
  std::vector<StepRecord> records = view.all_records();
  std::erase_if(records, [&](const StepRecord& record) {
    return record.step < options.from.value_or(record.step) || record.step > options.to.value_or(record.step);
  });
  return records;
}

Usage measure_usage(const ChainView& view, const StatsOptions& options, const Runtime& runtime) {
  Usage usage{.total = {"total"}};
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
  for (const StepRecord& record : records) {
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
    for (const EdgeRecord& edge : record.edges) add_edge_usage(view, record, edge, layout, kinds, usage);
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

Usage store_usage(Store& store, const StatsOptions& options, const Runtime& runtime) {
  const Repository repository(store, runtime);
  check_stats_options(options);
  Usage usage;
  ChainReader(repository, {options.trust}).with_chain([&](const ChainView& view) {
    usage = measure_usage(view, options, runtime);
  });
  return usage;
}

}  // namespace pulsepack
