#include "prune/proof.h"

#include <algorithm>

#include "base/text.h"
#include "chain/path_search.h"
#include "chain/rebuild.h"
#include "pipeline/origin_blocks.h"
#include "pipeline/replay.h"
#include "repository/parallel.h"

namespace pulsepack {
namespace {

// The anchor, or else the delta that leads farthest back.
const EdgeRecord& farthest_edge(const StepRecord& record) {
  return *std::ranges::min_element(record.edges, {}, &EdgeRecord::base);
}

class PlanProver {
 public:
  PlanProver(const ChainView& view, const PrunePlan& plan, Workers& workers)
      : view_(view), plan_(plan), workers_(workers), paths_(view, workers.runtime()) {}

  // Any path to the edge's base will do, because the base is checked separately if it loses an edge.
  void rebuild_by_kept_edge(const StepRecord& record) {
    const StepContents& contents = contents_of(record);
    const Layout& layout = *contents.layout;
    const ItemSet items = kept_items(layout, record);
    const EdgeRecord& edge = farthest_edge(record);
    paths_.retry([&] {
      std::vector<Hop> path;
      std::optional<Digest> base;
      if (!edge.is_anchor()) {
        path = paths_.plan({edge.base}).hops;
        base = plan_.kept.at(edge.base).record.manifest.sha256;
      }
      path.push_back({edge.root, record.manifest.sha256, base, edge.total_size});
      Replay replay(view_.repository(), replay_input(path, layout, items), workers_.runtime());
      const auto wrong = first_wrong_item(
          contents,
          run_pass({layout, items}, replay, workers_, {.activity = "checking", .scheme = contents.scheme()}),
          Verification::digest);
      if (wrong) fail_wrong_path(path, contents, *wrong);
    });
    checked_.insert(edge.root.key);
  }

  // Older copies of these files are about to be dropped, so the newest must be intact.
  void rebuild_newest_files(Serial serial, const std::vector<FileRetention>& rules) {
    std::vector<std::string> globs;
    for (const FileRetention& rule : rules) globs.push_back(rule.glob);
    const StepRecord& record = plan_.kept.at(serial).record;
    const StepContents& contents = contents_of(record);
    const Layout& layout = *contents.layout;
    ItemSet items = kept_items(layout, record);
    for (std::size_t item = 0; item < items.size(); ++item)
      items[item] = items[item] && path_matches(globs, layout.files()[layout.items()[item].file].path);
    rebuild_step(view_, {record.serial, &contents, items, {"checking"}}, workers_);
  }

  // Goes back to an anchor, or to a step that is rebuilt anyway.
  void hash_path_to_newest() {
    const PrunePlan::Kept* kept = &plan_.kept.at(plan_.newest_checkpoint);
    contents_of(kept->record);
    std::vector<EdgeRecord> path;
    while (kept != nullptr && !kept->loses_edges) {
      // The plan may have the record from an earlier pass, and a reader needs its page from the store.
      view_.find_serial(kept->record.serial);
      const EdgeRecord& edge = path.emplace_back(farthest_edge(kept->record));
      kept = edge.is_anchor() ? nullptr : &plan_.kept.at(edge.base);
    }
    hash_edges(path);
  }

  void hash_recent_steps() {
    std::vector<EdgeRecord> edges;
    for (const auto& [serial, kept] : plan_.kept) {
      if (kept.is_recent) edges.insert(edges.end(), kept.record.edges.begin(), kept.record.edges.end());
    }
    hash_edges(edges);
  }

  // A rebuild does not show this: it may take borrowed blocks from this machine's disk.
  void check_origin() const {
    for (const auto& [serial, kept] : plan_.kept) {
      for (const EdgeRecord& edge : kept.record.edges) {
        if (const auto loan = edge.borrows() ? fetch_edge_root(view_.repository(), edge).loan : std::nullopt)
          check_origin_will_stay(view_.repository(), *loan, workers_.runtime());
      }
    }
  }

 private:
  const StepContents& contents_of(const StepRecord& record) {
    contents_ =
        fetch_contents(view_.repository(), view_.identity().run, record, contents_ ? &*contents_ : nullptr);
    return *contents_;
  }

  void hash_edges(std::vector<EdgeRecord> edges) {
    std::erase_if(edges, [&](const EdgeRecord& edge) { return !checked_.insert(edge.root.key).second; });
    std::vector<std::vector<NamedObject>> named(edges.size());
    ThreadPool(view_.repository().parallelism()).for_each(edges.size(), [&](unsigned, std::uint64_t i) {
      throw_if_cancelled(workers_.runtime());
      named[i] = objects_of_edge(view_.repository(), edges[i]);
    });
    // That has checked the roots, and checking a pack also checks its index.
    std::vector<NamedObject> packs;
    for (const std::vector<NamedObject>& objects : named)
      std::ranges::copy_if(objects, std::back_inserter(packs),
                           [](const auto& one) { return one.pack.has_value(); });
    check_objects(view_.repository(), packs, workers_.runtime());
  }

  const ChainView& view_;
  const PrunePlan& plan_;
  Workers& workers_;
  PathSearch paths_;
  std::optional<StepContents> contents_;
  std::set<std::string> checked_;  // the roots of edges
};

}  // namespace

void prove_plan(const ChainView& view, const PrunePlan& plan, const PruneRules& rules, Workers& workers) {
  PlanProver prover(view, plan, workers);
  if (std::ranges::any_of(plan.dropped_edges, &EdgeRecord::is_own_anchor)) prover.check_origin();
  bool drops_files = false;
  for (const auto& [serial, kept] : plan.kept) {
    if (kept.loses_edges && !kept.new_edge_base) prover.rebuild_by_kept_edge(kept.record);
    drops_files = drops_files || kept.loses_files;
  }
  for (const Serial serial : drops_files ? plan.newest_copies : std::set<Serial>())
    prover.rebuild_newest_files(serial, rules.retention.files);
  const bool is_full = rules.slack == 0;
  if (plan.dropped.empty() && !(is_full && drops_files)) return;
  prover.hash_path_to_newest();
  if (is_full) prover.hash_recent_steps();
}

void check_objects(const Repository& repository, const std::vector<NamedObject>& objects,
                   const Runtime& runtime) {
  std::uint64_t size = 0;
  for (const NamedObject& object : objects) size += object.size;
  ProgressMeter meter(runtime, "checking", size);
  for_each_in_parallel(repository, objects, runtime, [&](const NamedObject& object) {
    fetch_checked(repository, object);
    meter.advance(object.size);
  });
}

}  // namespace pulsepack
