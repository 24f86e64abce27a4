#include "repair/listed_steps.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/sha256.h"
#include "base/thread_pool.h"
#include "format/limits.h"
#include "pipeline/fetch.h"
#include "pipeline/step_contents.h"
#include "repair/listed_objects.h"
#include "verify/fault_log.h"

namespace pulsepack {
namespace {

struct ListedManifest {
  ObjectRef ref;
  RunId run;
  Step step{};
  std::optional<Digest> parent;
  // A parent was committed before its child's transaction began, so its key has a lower generation.
  std::pair<std::uint64_t, std::int64_t> age;
};

struct ListedEdge {
  EdgeRecord record;
  std::optional<Digest> base;
  bool is_whole = true;
};

std::vector<FileRange> files_with_any(const Layout& layout, const std::vector<bool>& blocks) {
  std::vector<bool> files(layout.files().size());
  for (std::uint64_t block = 0; block < blocks.size(); ++block) {
    if (blocks[block]) files[layout.place_of(block).file] = true;
  }
  std::vector<FileRange> ranges;
  for (std::uint32_t file = 0; file < files.size(); ++file) {
    if (!files[file]) continue;
    if (ranges.empty() || ranges.back().first + ranges.back().count != file) ranges.push_back({file, 0});
    ++ranges.back().count;
  }
  return ranges;
}

class StepLister {
 public:
  StepLister(Store& store, const Runtime& runtime) : store_(store), runtime_(runtime) {}

  ListedSteps run(const std::optional<RunId>& run) {
    read_listing();
    result_.run = run ? *run : commonest_run();
    std::ranges::sort(manifests_, {},
                      [](const ListedManifest& listed) { return std::tie(listed.age, listed.ref.key); });
    for (const ListedManifest& manifest : manifests_) place(manifest);
    if (result_.records.empty()) {
      fail(ErrorClass::not_found, "{} holds no manifest with an anchor, so no step can be recovered",
           store_.location());
    }
    mark_abandoned();
    for (const auto& [target, edge] : edges_)
      result_.left_out.push_back(edge.record.root.key + ": a step at one of its ends is gone");
    for (const auto& [key, entry] : unreadable_.entries()) result_.left_out.emplace_back(entry.error.what());
    std::ranges::sort(result_.left_out);
    return std::move(result_);
  }

 private:
  void read_listing() {
    std::vector<ListedImmutable> roots;
    for (const ListedImmutable& object : list_immutable_objects(store_, runtime_)) {
      result_.highest_generation = std::max(result_.highest_generation, object.generation);
      sizes_[object.key] = object.size;
      if (object.root_kind) roots.push_back(object);
    }
    ThreadPool(store_.parallelism()).for_each(roots.size(), [&](unsigned, std::uint64_t i) {
      throw_if_cancelled(runtime_);
      unreadable_.passes(roots[i].key, [&] { read_root(roots[i].key, roots[i].root_kind.value()); });
    });
  }

  void read_root(const std::string& key, ObjectKind kind) {
    const Bytes bytes = store_.get(key, limits::kRootSize, std::nullopt).bytes;
    const ObjectRef ref{key, bytes.size(), sha256(bytes)};
    if (kind == ObjectKind::manifest) {
      const Manifest manifest = decode_manifest(bytes);
      const std::scoped_lock lock(mutex_);
      manifests_.push_back({ref,
                            manifest.run,
                            manifest.step,
                            manifest.parent,
                            {generation_of_key(key).value(), manifest.published_at}});
      return;
    }
    const Edge edge = decode_edge(bytes, kind);
    ListedEdge listed{{.root = ref}, edge.base};
    for (const NamedObject& object : objects_of_edge(listed.record, edge)) {
      listed.record.total_size += object.size;
      const auto found = sizes_.find(object.key);
      if (found == sizes_.end() || found->second != object.size) listed.is_whole = false;
    }
    const std::scoped_lock lock(mutex_);
    edges_.emplace(edge.target, std::move(listed));
  }

  RunId commonest_run() const {
    std::map<RunId, std::size_t> counts{{RunId{}, 0}};
    for (const ListedManifest& manifest : manifests_) ++counts[manifest.run];
    return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  }

  // Takes the step's edges whose bases are placed already. An incomplete edge is kept only if there is no
  // complete one, so that a replica can still repair it.
  std::vector<EdgeRecord> take_edges(const Digest& target) {
    std::vector<EdgeRecord> whole;
    std::vector<EdgeRecord> broken;
    for (auto [edge, end] = edges_.equal_range(target); edge != end;) {
      ListedEdge& listed = edge->second;
      if (listed.base && !placed_.contains(*listed.base)) {
        ++edge;
        continue;
      }
      listed.record.base = listed.base ? placed_.at(*listed.base).serial : kNoBase;
      (listed.is_whole ? whole : broken).push_back(listed.record);
      edge = edges_.erase(edge);
    }
    if (whole.empty()) return broken;
    for (const EdgeRecord& edge : broken)
      result_.left_out.push_back(edge.root.key + ": some of its objects are gone");
    return whole;
  }

  void place(const ListedManifest& manifest) {
    if (placed_.contains(manifest.ref.sha256)) return;
    if (manifest.run != result_.run) {
      result_.left_out.push_back(manifest.ref.key + ": it belongs to another run");
      return;
    }
    StepRecord record{result_.records.size() + 1, manifest.step, manifest.ref,
                      take_edges(manifest.ref.sha256)};
    if (record.edges.empty()) {
      result_.left_out.push_back(manifest.ref.key + ": no anchor or delta leads to it");
      return;
    }
    std::ranges::sort(record.edges, {}, [](const EdgeRecord& edge) { return edge.root.key; });
    // Faults are ignored here; `verify` will report them on the new chain.
    FaultLog(nullptr).passes(manifest.ref.key, [&] { find_dropped_files(record); });
    placed_[manifest.ref.sha256] = {record.serial, manifest.parent};
    result_.records.push_back(std::move(record));
  }

  // A file was pruned from a step if an edge does not give all its blocks.
  void find_dropped_files(StepRecord& record) {
    throw_if_cancelled(runtime_);
    known_ = fetch_contents(store_, result_.run, record, known_ ? &*known_ : nullptr);
    std::vector<bool> lacking(known_->layout->block_count());
    for (const EdgeRecord& edge : record.edges) add_lacking_blocks(edge, lacking);
    record.dropped_files = files_with_any(*known_->layout, lacking);
    if (!record.dropped_files.empty()) lacking_[record.serial] = std::move(lacking);
  }

  void add_lacking_blocks(const EdgeRecord& record, std::vector<bool>& lacking) {
    const Edge edge = fetch_edge_root(store_, record);
    const auto base = lacking_.find(record.base);
    if (edge.block_count != lacking.size() ||
        (base != lacking_.end() && edge.base_block_count != base->second.size()))
      return;
    std::vector<bool> given(lacking.size());
    for (const Span& span : edge.spans) {
      for (std::uint64_t i = 0; i < span.count; ++i)
        given[span.first + i] = base == lacking_.end() || !base->second[span.base_first + i];
    }
    for (const Pack& pack : edge.packs) {
      for (const CodedBlock& coded : fetch_pack_index(store_, pack, record.root.key).blocks) {
        if (!needs_base(coded.encoding)) given[coded.block] = true;
      }
    }
    for (std::size_t block = 0; block < given.size(); ++block)
      lacking[block] = lacking[block] || !given[block];
  }

  // The live steps are the newest and its ancestors. Where pruning broke that line, step numbers decide.
  void mark_abandoned() {
    const StepRecord* child = nullptr;
    for (auto record = result_.records.rbegin(); record != result_.records.rend(); ++record) {
      if (child != nullptr) {
        const std::optional<Digest>& parent = placed_.at(child->manifest.sha256).parent;
        const bool is_other = parent && placed_.contains(*parent) && *parent != record->manifest.sha256;
        record->abandoned = record->step >= child->step || is_other;
      }
      if (!record->abandoned) child = &*record;
    }
  }

  struct Placed {
    Serial serial = 0;
    std::optional<Digest> parent;
  };

  Store& store_;
  const Runtime& runtime_;
  ListedSteps result_;
  FaultLog unreadable_{nullptr};
  std::mutex mutex_;
  std::map<std::string, std::uint64_t> sizes_;
  std::vector<ListedManifest> manifests_;
  std::multimap<Digest, ListedEdge> edges_;  // by target, until they are placed
  std::map<Digest, Placed> placed_;
  std::map<Serial, std::vector<bool>> lacking_;
  std::optional<StepContents> known_;
};

}  // namespace

ListedSteps list_steps(Store& store, const std::optional<RunId>& run, const Runtime& runtime) {
  return StepLister(store, runtime).run(run);
}

}  // namespace pulsepack
