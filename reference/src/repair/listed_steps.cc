// Works out the records of a lost chain from the objects that are left (spec/mirrors.md).
#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/sha256.h"
#include "chain/prefetch.h"
#include "format/limits.h"
#include "pipeline/step_contents.h"
#include "repair/listed_objects.h"
#include "repair/step_order.h"
#include "repository/parallel.h"
#include "verify/fault_log.h"

namespace pulsepack {
namespace {

struct ListedManifest {
  ObjectRef ref;
  RunId run;
  Step step{};
  std::optional<Digest> parent;
  // A parent was committed before its child's attempt began, so its key has a lower generation.
  std::pair<std::uint64_t, std::int64_t> age;
  bool keeps_spares = false;
};

struct ListedEdge {
  EdgeRecord record;
  std::optional<Digest> base;
  std::optional<Origin> origin;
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
  StepLister(const Repository& repository, const Runtime& runtime)
      : repository_(repository.with_cache()), runtime_(runtime) {}

  ListedSteps run(const std::optional<ChainView>& own, const std::optional<ChainView>& mirror) {
    const std::vector<ListedImmutable> listing = list_immutable_objects(repository_, runtime_);
    read_roots(listing);
    std::ranges::sort(manifests_, {},
                      [](const ListedManifest& listed) { return std::tie(listed.age, listed.ref.key); });
    result_.run = own ? own->identity().run : mirror ? mirror->identity().run : commonest_run();
    result_.earlier = find_earlier_chain(repository_, listing, result_.run, own, mirror);
    if (result_.earlier) {
      for (const StepRecord& record : result_.earlier->found.records)
        recorded_[record.manifest.sha256] = &record;
    }
    for (const ListedManifest& manifest : manifests_) {
      if (manifest.run == result_.run)
        by_hash_.emplace(manifest.ref.sha256, &manifest);
      else
        result_.left_out.push_back(manifest.ref.key + ": it belongs to another run");
    }
    look_for_unknown_commits();
    const StepOrder order = order_steps();
    visit_prefetched(repository_, roots_of(order), Prefetched::roots,
                     [&](std::size_t i) { place(order.steps()[i]); });
    if (result_.records.empty()) {
      fail(ErrorClass::not_found, "{} holds no manifest with an anchor, so no step can be recovered",
           repository_.location());
    }
    if (result_.records.back().abandoned) revive_last_record();
    if (order.is_guess()) result_.doubts.emplace_back("which steps were abandoned had to be inferred");
    if (result_.records.size() < order.steps().size()) result_.doubts.emplace_back("some steps are gone");
    for (const auto& [target, edge] : edges_)
      result_.left_out.push_back(edge.record.root.key + ": a step at one of its ends is gone");
    for (const auto& [key, entry] : unreadable_.entries()) result_.left_out.emplace_back(entry.error.what());
    std::ranges::sort(result_.left_out);
    return std::move(result_);
  }

 private:
  void read_roots(const std::vector<ListedImmutable>& listing) {
    std::vector<ListedImmutable> roots;
    for (const ListedImmutable& object : listing) {
      result_.highest_generation = std::max(result_.highest_generation, object.generation);
      sizes_[object.key] = object.size;
      if (is_pending_mark(object.key, object.size)) pending_.emplace(attempt_in_key(object.key));
      if (object.root_kind) roots.push_back(object);
    }
    for_each_in_parallel(repository_, roots, runtime_, [&](const ListedImmutable& root) {
      unreadable_.passes(root.key, [&] { read_root(root.key, root.root_kind.value()); });
    });
  }

  void read_root(const std::string& key, ObjectKind kind) {
    const Bytes bytes = repository_.get(key, limits::kRootSize).bytes;
    const ObjectRef ref{key, bytes.size(), sha256(bytes)};
    if (kind == ObjectKind::manifest) {
      const Manifest manifest = decode_manifest(bytes);
      const std::scoped_lock lock(mutex_);
      manifests_.push_back({ref,
                            manifest.run,
                            manifest.step,
                            manifest.parent,
                            {generation_of_key(key).value(), manifest.published_at},
                            manifest.keeps_spares});
      return;
    }
    const Edge edge = decode_edge(bytes, kind);
    ListedEdge listed{{.root = ref}, edge.base};
    if (edge.loan) {
      listed.origin = edge.loan->origin;
      listed.record.borrowed_size = edge.loan->size();
    }
    for (const NamedObject& object : objects_of_edge(listed.record, edge)) {
      listed.record.total_size += object.size;
      const auto found = sizes_.find(object.key);
      if (found == sizes_.end() || found->second != object.size) listed.is_whole = false;
    }
    const std::scoped_lock lock(mutex_);
    edges_.emplace(edge.target, std::move(listed));
  }

  // The run with the most manifests. Those of a first publish that did not finish count half.
  RunId commonest_run() const {
    std::map<RunId, std::pair<std::size_t, std::int64_t>> weights{{RunId{}, {}}};
    for (const ListedManifest& manifest : manifests_) {
      auto& [weight, time] = weights[manifest.run];
      weight += pending_.contains(attempt_in_key(manifest.ref.key)) ? 1 : 2;
      time = manifest.age.second;
    }
    return std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; })->first;
  }

  // A writer that keeps no spares may have set tags that are now lost. The signs of such a writer are
  // manifests that say so, and generations that no edge accounts for.
  void look_for_unknown_commits() {
    const std::optional<EarlierChain>& earlier = result_.earlier;
    const std::uint64_t known = earlier ? earlier->view.chain().generation : 0;
    bool is_unknown = earlier && earlier->is_outdated;
    for (const auto& [hash, manifest] : by_hash_)
      is_unknown = is_unknown || (!manifest->keeps_spares && manifest->age.first >= known);
    if (earlier && earlier->is_from_mirror) {
      const auto head = by_hash_.find(earlier->view.head().manifest.sha256);
      is_unknown = is_unknown || head == by_hash_.end() || !head->second->keeps_spares;
    }
    std::uint64_t latest = known;
    for (const auto& [target, edge] : edges_) latest = std::max(latest, generation_of(edge.record));
    std::set<std::string_view> attempts;
    for (const auto& [target, edge] : edges_) {
      if (generation_of(edge.record) < latest && !was_recorded(target, edge.record))
        attempts.insert(attempt_in_key(edge.record.root.key));
    }
    if (is_unknown || latest - known > attempts.size())
      result_.doubts.emplace_back(
          "some commits left no spare of the chain, so tags and settings may be lost");
    if (earlier && earlier->is_draft)
      result_.doubts.emplace_back("a writer was stopped near its commit, which is taken to have landed");
  }

  static std::uint64_t generation_of(const EdgeRecord& edge) {
    return generation_of_key(edge.root.key).value();
  }

  bool was_recorded(const Digest& target, const EdgeRecord& edge) const {
    const auto record = recorded_.find(target);
    return record != recorded_.end() &&
           std::ranges::count(record->second->edges, edge.root, &EdgeRecord::root) > 0;
  }

  std::set<Digest> reachable_manifests() const {
    std::multimap<std::optional<Digest>, Digest> targets;
    for (const auto& [target, edge] : edges_) targets.emplace(edge.base, target);
    std::set<Digest> reached;
    for (std::vector<std::optional<Digest>> bases{std::nullopt}; !bases.empty();) {
      const auto [first, end] = targets.equal_range(bases.back());
      bases.pop_back();
      for (auto edge = first; edge != end; ++edge) {
        if (by_hash_.contains(edge->second) && reached.insert(edge->second).second)
          bases.emplace_back(edge->second);
      }
    }
    return reached;
  }

  // A restated step repeats the `parent` of an older manifest, which says nothing about its own time.
  std::optional<Digest> parent_of(const ListedManifest& manifest) const {
    for (auto [edge, end] = edges_.equal_range(manifest.ref.sha256); edge != end; ++edge) {
      const auto base = edge->second.base ? by_hash_.find(*edge->second.base) : by_hash_.end();
      if (base != by_hash_.end() && base->second->step == manifest.step) return std::nullopt;
    }
    return manifest.parent;
  }

  std::optional<Digest> oldest_base_of(const ListedManifest& manifest) const {
    const auto [first, end] = edges_.equal_range(manifest.ref.sha256);
    const auto oldest = std::ranges::min_element(
        first, end, {}, [](const auto& edge) { return generation_of(edge.second.record); });
    return oldest != end ? oldest->second.base : std::nullopt;
  }

  StepOrder order_steps() {
    const std::optional<EarlierChain>& earlier = result_.earlier;
    std::vector<OrderedStep> recorded;
    std::uint64_t first_later = 0;
    if (earlier) {
      for (const StepRecord& record : earlier->found.records)
        recorded.push_back({record.manifest.sha256, record.step, record.abandoned});
      first_later = earlier->view.chain().generation - (earlier->is_draft ? 1 : 0);
    }
    StepOrder order(std::move(recorded));
    StepOrder older;
    std::set<Digest> unplaced = reachable_manifests();
    for (const ListedManifest& manifest : manifests_) {
      const OrderedStep step{manifest.ref.sha256, manifest.step, false, oldest_base_of(manifest)};
      if (manifest.run != result_.run || recorded_.contains(step.manifest)) continue;
      if (unplaced.erase(step.manifest) == 0) {
        result_.left_out.push_back(manifest.ref.key + ": no anchor or delta leads to it");
      } else if (manifest.age.first >= first_later ||
                 manifest.parent == earlier->view.head().manifest.sha256) {
        // A child of the earlier chain's head is later too, even if its upload began before that commit.
        order.add(step, parent_of(manifest));
      } else if (earlier->is_draft || !earlier->found.lost.empty() ||
                 (!manifest.parent && manifest.step > earlier->view.head().step)) {
        older.add(step, parent_of(manifest));
      } else {
        result_.left_out.push_back(manifest.ref.key + ": it was pruned, or never committed");
        edges_.erase(step.manifest);
      }
    }
    if (!older.steps().empty()) order.merge_older(older);
    return order;
  }

  // Each step's manifest and edges, before it is known which of them stay.
  std::vector<StepRecord> roots_of(const StepOrder& order) const {
    std::vector<StepRecord> records;
    for (const OrderedStep& step : order.steps()) {
      const auto listed = by_hash_.find(step.manifest);
      records.push_back({.manifest = listed != by_hash_.end() ? listed->second->ref
                                                              : recorded_.at(step.manifest)->manifest});
      for (auto [edge, end] = edges_.equal_range(step.manifest); edge != end; ++edge)
        records.back().edges.push_back(edge->second.record);
    }
    return records;
  }

  // Takes the step's edges whose bases are placed already. An incomplete edge is kept only if there is no
  // complete one, so that a mirror can still repair it.
  std::vector<EdgeRecord> take_edges(const Digest& target) {
    std::vector<EdgeRecord> whole;
    std::vector<EdgeRecord> broken;
    for (auto [edge, end] = edges_.equal_range(target); edge != end;) {
      ListedEdge& listed = edge->second;
      if (listed.base && !placed_.contains(*listed.base)) {
        ++edge;
        continue;
      }
      listed.record.base = listed.base ? placed_.at(*listed.base) : kNoBase;
      if (listed.origin) result_.origin = listed.origin;
      (listed.is_whole ? whole : broken).push_back(listed.record);
      edge = edges_.erase(edge);
    }
    if (whole.empty() && !broken.empty() && !recorded_.contains(target))
      result_.doubts.push_back(broken.front().root.key + " is incomplete, and may be of a failed upload");
    if (whole.empty()) return broken;
    for (const EdgeRecord& edge : broken)
      result_.left_out.push_back(edge.root.key + ": some of its objects are gone");
    return whole;
  }

  void place(const OrderedStep& step) {
    const auto listed = by_hash_.find(step.manifest);
    if (listed == by_hash_.end()) {
      result_.left_out.push_back(recorded_.at(step.manifest)->manifest.key + ": it is gone");
      return;
    }
    const ObjectRef& manifest = listed->second->ref;
    StepRecord record{result_.records.size() + 1, step.step, manifest, take_edges(step.manifest),
                      step.abandoned};
    if (record.edges.empty()) {
      result_.left_out.push_back(manifest.key + ": no anchor or delta leads to it");
      return;
    }
    std::ranges::sort(record.edges, {}, [&](const EdgeRecord& edge) {
      return std::tuple(!was_recorded(step.manifest, edge), generation_of(edge), edge.root.key);
    });
    // Faults are ignored here, because an audit of the new chain reports them.
    FaultLog().passes(manifest.key, [&] { find_dropped_files(record); });
    placed_[step.manifest] = record.serial;
    result_.records.push_back(std::move(record));
  }

  // A file was pruned from a step if an edge does not give all its blocks. A newer edge with fewer files
  // than an older one is left out, because the prune that wrote it may never have committed.
  void find_dropped_files(StepRecord& record) {
    throw_if_cancelled(runtime_);
    known_ = fetch_contents(repository_, result_.run, record, known_ ? &*known_ : nullptr);
    const Layout& layout = *known_->layout;
    std::vector<bool> lacking(layout.block_count());
    if (const auto recorded = recorded_.find(record.manifest.sha256); recorded != recorded_.end()) {
      const ItemSet kept = kept_items(layout, *recorded->second);
      for (std::uint64_t block = 0; block < lacking.size(); ++block)
        lacking[block] = !kept[layout.place_of(block).item];
    }
    std::vector<EdgeRecord> edges;
    for (const EdgeRecord& edge : record.edges) {
      std::vector<bool> with_edge = lacking;
      add_lacking_blocks(edge, with_edge);
      if (edges.empty() || was_recorded(record.manifest.sha256, edge) ||
          files_with_any(layout, with_edge) == files_with_any(layout, lacking)) {
        lacking = std::move(with_edge);
        edges.push_back(edge);
      } else {
        result_.left_out.push_back(edge.root.key + ": another edge gives more of its step's files");
      }
    }
    record.edges = std::move(edges);
    record.dropped_files = files_with_any(layout, lacking);
    if (!record.dropped_files.empty()) lacking_[record.serial] = std::move(lacking);
  }

  void add_lacking_blocks(const EdgeRecord& record, std::vector<bool>& lacking) {
    const Edge edge = fetch_edge_root(repository_, record);
    const auto base = lacking_.find(record.base);
    if (edge.block_count != lacking.size() ||
        (base != lacking_.end() && edge.base_block_count != base->second.size()))
      return;
    std::vector<bool> given(lacking.size());
    for (const Span& span : edge.spans) {
      for (std::uint64_t i = 0; i < span.count; ++i)
        given[span.first + i] = base == lacking_.end() || !base->second[span.base_first + i];
    }
    if (edge.loan) {
      for (const BorrowedBlock& borrowed : edge.loan->blocks) given[borrowed.block] = true;
    }
    for (const Pack& pack : edge.packs) {
      for (const CodedBlock& coded : repository_.fetch_pack_index(pack, record.root.key).blocks) {
        if (!needs_base(coded.encoding)) given[coded.block] = true;
      }
    }
    for (std::size_t block = 0; block < given.size(); ++block)
      lacking[block] = lacking[block] || !given[block];
  }

  // The head is gone, and the last record must be live.
  void revive_last_record() {
    std::vector<OrderedStep> steps;
    for (const StepRecord& record : result_.records) steps.push_back({{}, record.step, record.abandoned});
    StepOrder order(std::move(steps));
    order.go_back_to(result_.records.size() - 1);
    for (StepRecord& record : result_.records) record.abandoned = order.steps()[record.serial - 1].abandoned;
  }

  Repository repository_;
  const Runtime& runtime_;
  ListedSteps result_;
  FaultLog unreadable_;
  std::mutex mutex_;
  std::map<std::string, std::uint64_t> sizes_;
  std::set<std::string, std::less<>> pending_;  // the attempts of first publishes that did not finish
  std::vector<ListedManifest> manifests_;
  std::multimap<Digest, ListedEdge> edges_;          // by target, until they are placed
  std::map<Digest, const ListedManifest*> by_hash_;  // those of the run
  std::map<Digest, const StepRecord*> recorded_;     // in the earlier chain
  std::map<Digest, Serial> placed_;
  std::map<Serial, std::vector<bool>> lacking_;
  std::optional<StepContents> known_;
};

}  // namespace

ListedSteps list_steps(const Repository& repository, const std::optional<ChainView>& own,
                       const std::optional<ChainView>& mirror, const Runtime& runtime) {
  return StepLister(repository, runtime).run(own, mirror);
}

}  // namespace pulsepack
