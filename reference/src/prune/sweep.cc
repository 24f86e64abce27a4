#include "prune/sweep.h"

#include <algorithm>
#include <set>

#include "base/runtime.h"
#include "base/thread_pool.h"
#include "prune/garbage.h"

namespace pulsepack {
namespace {

// A background anchor may be overtaken by dozens of commits, and by far more beside a compaction.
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

  void spare_named(const ChainView& view) {
    std::vector<StepRecord> records = view.all_records();
    std::erase_if(records, [&](const StepRecord& record) {
      return read_.contains(record.manifest.key) &&
             std::ranges::all_of(record.edges,
                                 [&](const EdgeRecord& edge) { return read_.contains(edge.root.key); });
    });
    for (const NamedObject& page : objects_of_pages(view)) orphans_.erase(page.key);
    std::mutex mutex;
    ThreadPool(repository_.parallelism()).for_each(records.size(), [&](unsigned, std::uint64_t i) {
      throw_if_cancelled(runtime_);
      const std::vector<NamedObject> objects = objects_of_record(repository_, records[i]);
      const std::scoped_lock lock(mutex);
      for (const NamedObject& object : objects) orphans_.erase(object.key);
      read_.insert(records[i].manifest.key);
      for (const EdgeRecord& edge : records[i].edges) read_.insert(edge.root.key);
    });
  }

  Garbage orphans_below(std::uint64_t floor) const {
    Garbage below = orphans_;
    std::erase_if(below, [&](const auto& orphan) { return generation_of_key(orphan.first) >= floor; });
    return below;
  }

  void spare_kept(const ChainView& view) {
    for (const std::string& key : keys_in_kept_chains(view, runtime_)) orphans_.erase(key);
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

}  // namespace

void sweep_orphans(ChainReader& chain, ChainWriter* writer, Sweep sweep, const Runtime& runtime,
                   Pruned& report) {
  ChainView view = chain.load();
  const Repository& repository = view.repository();
  const std::uint64_t floor = floor_for(view.chain(), sweep);
  OrphanFinder finder(repository, runtime);
  const auto spare_named = [&](const ChainView& current) { finder.spare_named(view = current); };
  chain.with_chain(spare_named);
  // Before the commit is decided on, since one that frees nothing would fork a mirror all the same.
  finder.spare_kept(view);
  if (writer != nullptr && view.chain().sweep_floor < floor && !finder.orphans_below(floor).empty()) {
    Attempt attempt(repository, view.chain().generation, runtime);
    writer->commit(view, attempt, [&](const ChainView*, ChainEdit& edit) {
      edit.chain.sweep_floor = std::max(edit.chain.sweep_floor, floor);
    });
    // Reload, because only a chain with the new floor guarantees that no later commit names a key below it.
    chain.with_chain(spare_named);
    // A copier keeps a chain before it replaces it, so none is missed if these are read last.
    finder.spare_kept(view);
  }
  const Garbage doomed = finder.orphans_below(floor);
  if (writer != nullptr) remove_garbage(repository, doomed, runtime);
  const ObjectTally all = tally_of(finder.orphans());
  report.orphans = tally_of(doomed);
  report.recent_orphans = {all.count - report.orphans.count, all.size - report.orphans.size};
}

}  // namespace pulsepack
