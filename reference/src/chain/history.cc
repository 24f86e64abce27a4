#include "pulsepack/history.h"

#include <algorithm>
#include <list>

#include "base/runtime.h"
#include "base/thread_pool.h"
#include "chain/chain_reader.h"
#include "pipeline/step_contents.h"
#include "repository/chain_view.h"

namespace pulsepack {
namespace {

KeptStep describe_record(const ChainView& view, const StepRecord& record) {
  KeptStep step{.step = record.step, .manifest = record.manifest.sha256, .abandoned = record.abandoned};
  step.pruned_files = record.dropped_file_count();
  for (const EdgeRecord& edge : record.edges) {
    if (edge.is_anchor()) {
      step.anchor_size = edge.total_size;
      step.borrowed_size = edge.borrowed_size;
    } else {
      step.deltas.push_back({view.base_of(edge).step, edge.total_size});
    }
  }
  for (const auto& [name, serial] : view.chain().tags) {
    if (serial == record.serial) step.tags.push_back(name);
  }
  return step;
}

struct ListedRecord {
  StepRecord record;
  KeptStep step;
};

// Adds the steps that only a mirror's kept chains have, each before the first step with a higher number.
void add_kept_steps(const ChainView& view, const HistoryOptions& options, std::vector<ListedRecord>& listed,
                    const Runtime& runtime) {
  std::map<Digest, ListedRecord*> known;
  for (ListedRecord& one : listed) known[one.step.manifest] = &one;
  std::list<ListedRecord> added;
  const auto visit = [&](const std::string&, const ChainView& kept) {
    for (const StepRecord& record : kept.all_records()) {
      ListedRecord*& same = known[record.manifest.sha256];
      if (same == nullptr) {
        same = &added.emplace_back(ListedRecord{record, describe_record(kept, record)});
        same->step.tags.clear();
        same->step.only_in_mirror = true;
        same->step.abandoned = was_left_behind(view, record);
      } else if (has_more_files(record, same->record)) {
        same->record = record;
        same->step.pruned_files = describe_record(kept, record).pruned_files;
      }
    }
    return false;
  };
  search_kept_chains(view, options.trust, visit,
                     [&](const Error& error) { notify(runtime, NoticeKind::left_out, error.what()); });
  added.sort(
      [](const ListedRecord& one, const ListedRecord& other) { return one.step.step < other.step.step; });
  std::vector<ListedRecord> merged;
  for (ListedRecord& one : listed) {
    for (; !added.empty() && (added.front().step.step <= one.step.step || &one == &listed.back());
         added.pop_front())
      merged.push_back(std::move(added.front()));
    merged.push_back(std::move(one));
  }
  if (options.last != 0 && merged.size() > options.last)
    merged.erase(merged.begin(), merged.end() - static_cast<std::ptrdiff_t>(options.last));
  listed = std::move(merged);
}

}  // namespace

History read_history(Store& store, const HistoryOptions& options, const Runtime& runtime) {
  const Repository repository(store, runtime);
  History history;
  ChainReader(repository, {options.trust}).with_chain([&](const ChainView& view) {
    history = {.run = view.identity().run,
               .epoch = view.chain().epoch,
               .generation = view.chain().generation,
               .retention = view.chain().retention,
               .settings = view.chain().settings,
               .origin = view.chain().origin};
    if (const auto& pruned = view.chain().pruned) history.pruned.emplace(pruned->lowest, pruned->highest);
    for (const KeyGrant& grant : view.identity().keys) history.keys.push_back(grant.key);
    std::vector<ListedRecord> listed;
    const auto stopped_at = view.search([&](const StepRecord& record) {
      listed.push_back({record, describe_record(view, record)});
      return listed.size() == options.last;
    });
    std::ranges::reverse(listed);
    if (!stopped_at) add_kept_steps(view, options, listed, runtime);
    for (const ListedRecord& one : listed) history.steps.push_back(one.step);
    ThreadPool(repository.parallelism()).for_each(listed.size(), [&](unsigned, std::uint64_t i) {
      throw_if_cancelled(runtime);
      Manifest manifest = fetch_manifest(repository, history.run, listed[i].record);
      KeptStep& step = history.steps[i];
      step.digests = manifest.digests;
      step.size = manifest.size;
      step.published_at = manifest.published_at;
      step.in_doubt = manifest.save.in_doubt;
      step.is_final = manifest.save.is_final;
      step.metadata = std::move(manifest.metadata);
    });
  });
  return history;
}

}  // namespace pulsepack
