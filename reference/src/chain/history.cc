#include "pulsepack/history.h"

#include <algorithm>

#include "base/runtime.h"
#include "base/thread_pool.h"
#include "chain/chain_reader.h"
#include "chain/chain_view.h"
#include "pipeline/step_contents.h"

namespace pulsepack {
namespace {

KeptStep describe_record(const ChainView& view, const StepRecord& record) {
  KeptStep step{.step = record.step, .manifest = record.manifest.sha256, .abandoned = record.abandoned};
  for (const FileRange& range : record.dropped_files) step.pruned_files += range.count;
  for (const EdgeRecord& edge : record.edges) {
    if (edge.is_anchor()) {
      step.anchor_size = edge.total_size;
    } else {
      step.deltas.push_back({view.base_of(edge).step, edge.total_size});
    }
  }
  for (const auto& [name, serial] : view.chain().tags) {
    if (serial == record.serial) step.tags.push_back(name);
  }
  return step;
}

}  // namespace

History read_history(Store& store, const HistoryOptions& options, const Runtime& runtime) {
  History history;
  ChainReader(store, {options.trust}).with_chain([&](const ChainView& view) {
    history = {.run = view.identity().run,
               .epoch = view.chain().epoch,
               .generation = view.chain().generation,
               .retention = view.chain().retention};
    for (const KeyGrant& grant : view.identity().keys) history.keys.push_back(grant.key);
    std::vector<StepRecord> records;
    view.search([&](const StepRecord& record) {
      records.push_back(record);
      return records.size() == options.last;
    });
    std::ranges::reverse(records);
    for (const StepRecord& record : records) history.steps.push_back(describe_record(view, record));
    ThreadPool(store.parallelism()).for_each(records.size(), [&](unsigned, std::uint64_t i) {
      throw_if_cancelled(runtime);
      Manifest manifest = fetch_manifest(store, history.run, records[i]);
      KeptStep& step = history.steps[i];
      step.digests = manifest.digests;
      step.size = manifest.size;
      step.published_at = manifest.published_at;
      step.metadata = std::move(manifest.metadata);
    });
  });
  return history;
}

}  // namespace pulsepack
