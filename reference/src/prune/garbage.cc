#include "prune/garbage.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "repository/origin_stores.h"
#include "repository/parallel.h"
#include "repository/read_ahead.h"

namespace pulsepack {
namespace {

// An orphan is old after this many commits. Dozens may land while a background anchor uploads, and far more
// during a compaction.
constexpr std::uint64_t kSweepMargin = 256;

// Lists the store, and removes from the list what chains name. Reads each root once, however often the chain
// changes.
class OrphanFinder {
 public:
  OrphanFinder(const Repository& repository, const Runtime& runtime)
      : repository_(repository), runtime_(runtime) {
    for (const std::string& folder : kRunFolders) {
      for (const ListedObject& object : repository.list(folder)) {
        if (is_attempt_key(object.key)) orphans_.emplace(object.key, object.size);
      }
    }
  }

  void exclude_named(const ChainView& view) {
    std::vector<StepRecord> records = view.all_records();
    std::erase_if(records, [&](const StepRecord& record) {
      return read_.contains(record.manifest.key) &&
             std::ranges::all_of(record.edges,
                                 [&](const EdgeRecord& edge) { return read_.contains(edge.root.key); });
    });
    for (const NamedObject& page : objects_of_pages(view)) orphans_.erase(page.key);
    std::mutex mutex;
    for_each_in_parallel(repository_, records, runtime_, [&](const StepRecord& record) {
      const std::vector<NamedObject> objects = objects_of_record(repository_, record);
      const std::scoped_lock lock(mutex);
      for (const NamedObject& object : objects) orphans_.erase(object.key);
      read_.insert(record.manifest.key);
      for (const EdgeRecord& edge : record.edges) read_.insert(edge.root.key);
    });
  }

  Garbage orphans_below(std::uint64_t floor) const {
    Garbage below = orphans_;
    std::erase_if(below, [&](const auto& orphan) { return generation_of_key(orphan.first) >= floor; });
    return below;
  }

  void exclude_what_a_mirror_keeps(const ChainView& view) {
    for (const std::string& key : keys_in_kept_chains(view, runtime_)) orphans_.erase(key);
    if (const std::optional<StandIn> stand_in = fetch_stand_in(repository_)) {
      for (const NamedObject& object : stand_in->objects()) orphans_.erase(object.key);
    }
  }

  const Garbage& orphans() const { return orphans_; }

 private:
  Repository repository_;
  const Runtime& runtime_;
  Garbage orphans_;
  std::set<std::string> read_;
};

std::uint64_t floor_for(const Chain& chain, Sweep sweep) {
  if (sweep == Sweep::all_orphans) return chain.generation + 1;
  return std::max(chain.sweep_floor, chain.generation - std::min(chain.generation, kSweepMargin));
}

// Takes those of `pages` out of the garbage that a kept manifest names too. For the pages of a layout, the
// first manifest usually settles that. A page of digests may belong to one step alone, which takes all to
// show.
void keep_shared_pages(const Repository& repository, const PrunePlan& plan, PruneMemory& memory,
                       std::set<std::string> pages, Garbage& garbage, const Runtime& runtime) {
  using Keys = std::vector<std::string>;
  const auto keep = [&](const Keys& keys) {
    for (const std::string& key : keys) {
      pages.erase(key);
      garbage.erase(key);
    }
    return pages.empty();
  };
  const auto fetch = [&](const StepRecord& record) {
    throw_if_cancelled(runtime);
    Keys keys;
    for (const NamedObject& object : objects_of_manifest(repository, record.manifest))
      keys.push_back(object.key);
    return keys;
  };
  ReadAhead<Keys> unknown(repository, fetch, [&](const StepRecord& record, Keys keys) {
    return keep(memory.manifest_pages[record.manifest.sha256] = std::move(keys));
  });
  for (const StepRecord& record : plan.dropped) memory.manifest_pages.erase(record.manifest.sha256);
  for (auto kept = plan.kept.begin(); kept != plan.kept.end() && !pages.empty(); ++kept) {
    const StepRecord& record = kept->second.record;
    const auto known = memory.manifest_pages.find(record.manifest.sha256);
    if (known != memory.manifest_pages.end()) {
      keep(known->second);
    } else {
      unknown.add(record);
    }
  }
  if (!pages.empty()) unknown.finish();
}

}  // namespace

Garbage garbage_of_plan(const Repository& repository, const PrunePlan& plan, PruneMemory& memory,
                        std::vector<std::string>& absent, const Runtime& runtime) {
  std::mutex mutex;
  Garbage garbage;
  std::set<std::string> pages;
  const std::uint64_t count = plan.dropped.size() + plan.dropped_edges.size();
  ThreadPool(repository.parallelism()).for_each(count, [&](unsigned, std::uint64_t i) {
    throw_if_cancelled(runtime);
    try {
      const std::vector<NamedObject> objects =
          i < plan.dropped.size() ? objects_of_manifest(repository, plan.dropped[i].manifest)
                                  : objects_of_edge(repository, plan.dropped_edges[i - plan.dropped.size()]);
      const std::scoped_lock lock(mutex);
      for (const NamedObject& object : objects) {
        garbage.emplace(object.key, object.size);
        if (object.kind == ObjectKind::file_page || object.kind == ObjectKind::tensor_page ||
            object.kind == ObjectKind::digest_page) {
          pages.insert(object.key);
        }
      }
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::missing) throw;
      const std::scoped_lock lock(mutex);
      absent.emplace_back(error.what());
    }
  });
  keep_shared_pages(repository, plan, memory, std::move(pages), garbage, runtime);
  return garbage;
}

void keep_edges(const Repository& repository, std::span<const EdgeRecord> edges, Garbage& garbage,
                const Runtime& runtime) {
  std::mutex mutex;
  std::vector<std::pair<std::string, std::uint64_t>> needed;
  for_each_in_parallel(repository, edges, runtime, [&](const EdgeRecord& edge) {
    const std::vector<NamedObject> objects = objects_of_edge(repository, edge);
    const std::scoped_lock lock(mutex);
    for (const NamedObject& object : objects) {
      garbage.erase(object.key);
      if (object.key != edge.root.key) needed.emplace_back(object.key, object.size);
    }
  });
  for_each_in_parallel(repository, needed, runtime, [&](const auto& object) {
    const std::optional<std::uint64_t> size = repository.size_of(object.first);
    if (size == object.second) return;
    with_error_context(object.first, [&] {
      fail(size ? ErrorClass::corrupt : ErrorClass::missing, "a step that stays needs it, and it is {}",
           size ? "of the wrong size" : "missing");
    });
  });
}

ObjectTally tally_of(const Garbage& garbage) {
  ObjectTally tally{garbage.size()};
  for (const auto& [key, size] : garbage) tally.size += size;
  return tally;
}

void remove_garbage(const Repository& repository, const Garbage& garbage, const Runtime& runtime) {
  std::vector<const std::string*> keys;
  for (const auto& [key, size] : garbage) keys.push_back(&key);
  ProgressMeter meter(runtime, "deleting", tally_of(garbage).size);
  ThreadPool(repository.parallelism()).for_each(keys.size(), [&](unsigned, std::uint64_t i) {
    repository.remove(*keys[i]);
    meter.advance(garbage.at(*keys[i]));
  });
}

void sweep_orphans(ChainReader& chain, ChainWriter* writer, Sweep sweep, const Runtime& runtime,
                   Pruned& report) {
  ChainView view = chain.load();
  const Repository& repository = view.repository();
  const std::uint64_t floor = floor_for(view.chain(), sweep);
  OrphanFinder finder(repository, runtime);
  const auto exclude_named = [&](const ChainView& current) { finder.exclude_named(view = current); };
  chain.with_chain(exclude_named);
  // Do this before deciding to commit, because even a commit that frees nothing forks a mirror.
  finder.exclude_what_a_mirror_keeps(view);
  if (writer != nullptr && view.chain().sweep_floor < floor && !finder.orphans_below(floor).empty()) {
    Attempt attempt(repository, view.chain().generation, runtime);
    writer->commit(view, attempt, [&](const ChainView*, ChainEdit& edit) {
      edit.chain.sweep_floor = std::max(edit.chain.sweep_floor, floor);
    });
    // Reload, because only a chain with the new floor guarantees that no later commit names a key below it.
    chain.with_chain(exclude_named);
    // A copy stores the old chain as a kept chain before it replaces it, so reading these last misses none.
    finder.exclude_what_a_mirror_keeps(view);
  }
  const Garbage doomed = finder.orphans_below(floor);
  if (writer != nullptr) remove_garbage(repository, doomed, runtime);
  const ObjectTally all = tally_of(finder.orphans());
  report.orphans = tally_of(doomed);
  report.recent_orphans = {all.count - report.orphans.count, all.size - report.orphans.size};
}

}  // namespace pulsepack
