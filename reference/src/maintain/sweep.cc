#include "maintain/sweep.h"

#include <algorithm>
#include <set>

#include "base/runtime.h"
#include "base/thread_pool.h"
#include "maintain/chain_races.h"
#include "maintain/garbage.h"

namespace pulsepack {
namespace {

// A background anchor may be overtaken by dozens of commits, and by far more beside a compaction.
constexpr std::uint64_t kSweepMargin = 256;

// Reads a key from left to right.
class KeyCursor {
 public:
  explicit KeyCursor(std::string_view key) : rest_(key) {}

  bool text(std::string_view expected) {
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }
  bool digits(std::size_t fewest) { return run_of("0123456789") >= fewest; }
  bool hex(std::size_t count) { return run_of("0123456789abcdef") == count; }
  bool at_end() const { return rest_.empty(); }

 private:
  std::size_t run_of(std::string_view characters) {
    const std::size_t size = std::min(rest_.find_first_not_of(characters), rest_.size());
    rest_.remove_prefix(size);
    return size;
  }

  std::string_view rest_;
};

// Takes what chains name out of a listing. It reads each root once, however often the chain changes.
class OrphanFinder {
 public:
  OrphanFinder(Store& store, const Runtime& runtime) : store_(store), runtime_(runtime) {
    for (const char* folder : {"anchors/", "deltas/", "manifests/", "pages/"}) {
      store.list(folder, [&](const ListedObject& object) {
        if (is_attempt_key(object.key)) orphans_.emplace(object.key, object.size);
      });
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
    ThreadPool(store_.parallelism()).for_each(records.size(), [&](unsigned, std::uint64_t i) {
      throw_if_cancelled(runtime_);
      const std::vector<NamedObject> objects = objects_of_record(store_, records[i]);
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

  const Garbage& orphans() const { return orphans_; }

 private:
  Store& store_;
  const Runtime& runtime_;
  Garbage orphans_;
  std::set<std::string> read_;
};

std::uint64_t floor_for(const Chain& chain, Sweep sweep) {
  if (sweep == Sweep::all_orphans) return chain.generation + 1;
  return std::max(chain.sweep_floor, chain.generation - std::min(chain.generation, kSweepMargin));
}

}  // namespace

bool is_attempt_key(std::string_view key) {
  if (!generation_of_key(key)) return false;
  KeyCursor name(key.substr(key.find('/') + 1));
  if (!(name.digits(8) && name.text("-") && name.hex(16) && name.text("-") && name.digits(1))) return false;
  if (name.text(".step") && !name.digits(1)) return false;
  constexpr std::array kSuffixes = {".manifest", ".files", ".tensors", ".digests", ".anchor",
                                    ".delta",    ".pack",  ".index",   ".page"};
  if (std::ranges::none_of(kSuffixes, [&](const char* suffix) { return name.text(suffix); })) return false;
  return name.at_end() || (name.text(".") && name.hex(12) && name.text(".tmp") && name.at_end());
}

void sweep_orphans(const std::function<ChainView()>& load, ChainWriter* writer, Sweep sweep,
                   const Runtime& runtime, Pruned& report) {
  ChainView view = load();
  Store& store = view.store();
  const std::uint64_t floor = floor_for(view.chain(), sweep);
  OrphanFinder finder(store, runtime);
  retry_on_newer_chain(view, load, [&] { finder.spare_named(view); });
  if (writer != nullptr && view.chain().sweep_floor < floor && !finder.orphans_below(floor).empty()) {
    Attempt attempt(store, view.chain().generation, runtime);
    writer->commit(view, attempt, [&](const ChainView*, ChainEdit& edit) {
      edit.chain.sweep_floor = std::max(edit.chain.sweep_floor, floor);
    });
    // Only a chain that has the floor proves that no later commit can name a key below it.
    view = load();
    retry_on_newer_chain(view, load, [&] { finder.spare_named(view); });
  }
  const Garbage doomed = finder.orphans_below(floor);
  if (writer != nullptr) remove_garbage(store, doomed, runtime);
  const ObjectTally all = tally_of(finder.orphans());
  report.orphans = tally_of(doomed);
  report.recent_orphans = {all.count - report.orphans.count, all.size - report.orphans.size};
}

}  // namespace pulsepack
