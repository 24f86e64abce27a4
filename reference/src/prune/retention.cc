#include "prune/retention.h"

#include <algorithm>

#include "base/fail.h"
#include "base/glob_use.h"
#include "chain/stored_edges.h"
#include "prune/garbage.h"
#include "prune/proof.h"
#include "pulsepack/advice.h"
#include "repository/origin_stores.h"
#include "repository/read_ahead.h"

namespace pulsepack {
namespace {

// The records that a plan changes, and the objects that this adds and leaves behind.
class Pruning {
 public:
  Pruning(const ChainView& view, const PruneRules& rules, const Runtime& runtime)
      : view_(view),
        rules_(rules),
        runtime_(runtime),
        memory_(rules.memory != nullptr ? *rules.memory : own_memory_),
        records_(view.all_records(memory_.chain_pages)),
        plan_(plan_pruning(view, records_, rules, memory_.notes)) {
    report_.kept_steps = plan_.kept.size();
  }

  bool changes_nothing() const {
    return plan_.changes_nothing() && (rules_.slack == 0 || view_.chain().retention == rules_.retention);
  }

  void prepare(StoredEdges& builder, const Attempt& attempt, Workers& workers) {
    garbage_ = garbage_of_plan(view_.repository(), plan_, memory_, absent_, runtime_);
    prove_plan(view_, plan_, rules_, workers);
    for (const StepRecord& record : plan_.dropped) {
      replaced_[record.serial] = std::nullopt;
      report_.dropped_steps.push_back(record.step);
      if (record.abandoned) report_.dropped_abandoned_steps.push_back(record.step);
    }
    report_.dropped_anchors = std::ranges::count_if(plan_.dropped_edges, &EdgeRecord::is_anchor);
    for (const StepRecord& record : records_) sizes_before_.set(record.serial, sizes_before_.of(record));
    trim_light_edges(builder, attempt);
    std::vector<EdgeRecord> relied_on;
    for (const auto& [serial, kept] : plan_.kept) {
      StepRecord record = kept.record;
      trim_edges(builder, kept, record, attempt);
      if (const std::optional<Serial> base = base_of_new_edge(kept, record)) {
        const BuiltEdge built = build_edge(builder, *base, kept.record);
        count_written(built);
        record.edges.push_back(built.record);
        ++(*base == kNoBase ? report_.new_anchors : report_.new_deltas);
      }
      sizes_.set(serial, sizes_.of(record));
      const bool changed = record.edges != kept.record.edges || kept.loses_edges || kept.loses_files;
      for (const EdgeRecord& edge : kept.record.edges) {
        const bool stays = std::ranges::find(record.edges, edge) != record.edges.end();
        if (stays && (changed || rules_.slack == 0)) relied_on.push_back(edge);
      }
      if (kept.loses_files) {
        report_.trimmed_steps.push_back(record.step);
        report_.dropped_files.push_back({record.step, kept.lost_files});
      }
      if (changed) replaced_[serial] = std::move(record);
    }
    // A dropped edge may be the only path around a damaged one, so the kept edges are checked first.
    keep_edges(view_.repository(), relied_on, garbage_, runtime_);
    if (!garbage_.empty()) {
      for (const std::string& key : keys_in_kept_chains(view_, runtime_)) garbage_.erase(key);
    }
    report_.deleted = tally_of(garbage_);
  }

  void commit(ChainWriter& writer, Attempt& attempt) {
    const auto change = [&](const ChainView* current, ChainEdit& edit) {
      if (current->hash() != view_.hash()) check_still_applies(current->all_records(memory_.chain_pages));
      if (current->chain().tags != view_.chain().tags)
        fail(ErrorClass::conflict,
             "another writer changed the tags while steps were being pruned; prune again");
      edit.replaced = replaced_;
      for (const auto& [serial, record] : replaced_) {
        if (record) edit.replace(*record);
      }
      for (const Step step : report_.dropped_steps) {
        const StepRange range = edit.chain.pruned.value_or(StepRange{step, step});
        edit.chain.pruned = {std::min(range.lowest, step), std::max(range.highest, step)};
      }
      if (rules_.slack != 0) edit.chain.retention = rules_.retention;
    };
    for (std::string& page : writer.commit(view_, attempt, change)) garbage_.emplace(std::move(page), 0);
  }

  // Call this after the commit. Until then, a concurrent prune could explain the missing objects.
  void report_absent() const {
    for (const std::string& error : absent_)
      notify(runtime_, NoticeKind::left_behind, error + "; the objects that it named are now orphans",
             {Advice::sweep_orphans});
  }

  // Call this after the commit too.
  void report_unused_pin() const {
    const auto still_borrows = [&](const StepRecord& record) {
      const auto replaced = replaced_.find(record.serial);
      return replaced == replaced_.end() ? record.borrows() : replaced->second && replaced->second->borrows();
    };
    const std::optional<Origin>& origin = view_.chain().origin;
    if (!origin || origin->pin.empty() || std::ranges::none_of(records_, &StepRecord::borrows) ||
        std::ranges::any_of(records_, still_borrows))
      return;
    notify(runtime_, NoticeKind::left_behind,
           fmt::format("the run borrows nothing now, but its pin still keeps {}", describe_origin(*origin)),
           {Advice::detach});
  }

  const Garbage& garbage() const { return garbage_; }
  const Pruned& report() const { return report_; }

 private:
  const StepRecord* kept_record(Serial serial) const {
    return serial == kNoBase ? nullptr : &plan_.kept.at(serial).record;
  }

  // A fork that has no anchor of its own yet goes on borrowing.
  BuiltEdge build_edge(StoredEdges& builder, Serial base, const StepRecord& target) const {
    if (base != kNoBase) return builder.build(kept_record(base), target);
    const auto lenders = borrowing_anchors(records_);
    const bool has_own_anchor = std::ranges::any_of(records_, &StepRecord::has_own_anchor);
    if (lenders.empty() || has_own_anchor) return builder.build(nullptr, target);
    return builder.build_borrowing(lenders.back().first, lenders.back().second, target);
  }

  // With anchors by cost, an anchor takes the place of a path that pruning would make too large.
  std::optional<Serial> base_of_new_edge(const PrunePlan::Kept& kept, const StepRecord& record) const {
    if (view_.chain().settings.anchor_every || rules_.only_deletes || record.has_anchor() ||
        kept.new_edge_base == kNoBase)
      return kept.new_edge_base;
    if (!kept.new_edge_base && sizes_.of(record) <= sizes_before_.at(record.serial)) return std::nullopt;
    const std::uint64_t step_size = fetch_manifest(view_.repository(), view_.identity().run, record).size;
    // A bridging delta is at most as large as the step.
    const std::uint64_t size = kept.new_edge_base
                                   ? sizes_.at(*kept.new_edge_base) + step_size + kept.onward_size
                                   : sizes_.of(record);
    return size > most_path_size(step_size) ? kNoBase : kept.new_edge_base;
  }

  bool may_need_trim(const PrunePlan::Kept& kept, const EdgeRecord& edge) const {
    return kept.loses_files || (!edge.is_anchor() && plan_.kept.at(edge.base).loses_files);
  }

  // Thread-safe.
  void note_trimmed(const EdgeRecord& old, const std::optional<BuiltEdge>& built, const Attempt& attempt,
                    const Runtime& runtime) {
    const std::vector<NamedObject> replaced =
        built ? objects_of_edge(view_.repository(), old) : std::vector<NamedObject>();
    std::unique_lock lock(mutex_);
    trimmed_[old.root.key] = built ? built->record : old;
    if (!built) return;
    for (const NamedObject& object : replaced) garbage_.emplace(object.key, object.size);
    const std::vector<NamedObject> copies = count_written(*built);
    lock.unlock();
    if (!attempt.is_dry_run()) check_objects(view_.repository(), copies, runtime);
  }

  void trim_light_edges(StoredEdges& builder, const Attempt& attempt) {
    std::vector<StoredEdges::EdgeToTrim> edges;
    for (const auto& [serial, kept] : plan_.kept) {
      for (const EdgeRecord& edge : kept.record.edges) {
        if (may_need_trim(kept, edge)) edges.push_back({&edge, kept_record(edge.base), &kept.record});
      }
    }
    // The tasks must not each report progress of their own.
    Runtime quiet = runtime_;
    quiet.on_progress = nullptr;
    builder.trim_the_light(edges, [&](const EdgeRecord& old, const std::optional<BuiltEdge>& built) {
      note_trimmed(old, built, attempt, quiet);
    });
  }

  void trim_edges(StoredEdges& builder, const PrunePlan::Kept& kept, StepRecord& record,
                  const Attempt& attempt) {
    for (EdgeRecord& edge : record.edges) {
      if (!may_need_trim(kept, edge)) continue;
      if (!trimmed_.contains(edge.root.key))
        note_trimmed(edge, builder.trim({&edge, kept_record(edge.base), &kept.record}), attempt, runtime_);
      edge = trimmed_.at(edge.root.key);
    }
  }

  // Returns the objects that are new.
  std::vector<NamedObject> count_written(const BuiltEdge& built) {
    std::vector<NamedObject> written;
    for (const NamedObject& object : objects_of_edge(built.record, built.edge)) {
      if (garbage_.erase(object.key) != 0) continue;
      ++report_.written.count;
      report_.written.size += object.size;
      written.push_back(object);
    }
    return written;
  }

  // Steps that were published meanwhile do no harm, as long as they build on what stays.
  void check_still_applies(const std::vector<StepRecord>& now) const {
    const auto builds_on_kept = [&](const EdgeRecord& edge) {
      const auto base = plan_.kept.find(edge.base);
      return base != plan_.kept.end() ? !base->second.loses_files : !replaced_.contains(edge.base);
    };
    const auto [planned, added] = std::ranges::mismatch(records_, now);
    if (planned != records_.end() || !std::all_of(added, now.end(), [&](const StepRecord& record) {
          return std::ranges::all_of(record.edges, builds_on_kept);
        })) {
      fail(ErrorClass::conflict, "another writer changed the steps that were being pruned; prune again");
    }
  }

  const ChainView& view_;
  const PruneRules& rules_;
  const Runtime& runtime_;
  PruneMemory own_memory_;
  PruneMemory& memory_;
  const std::vector<StepRecord> records_;
  const PrunePlan plan_;
  std::map<Serial, std::optional<StepRecord>> replaced_;
  std::mutex mutex_;
  std::map<std::string, EdgeRecord> trimmed_;  // by the key of the old root
  PathSizes sizes_before_;
  PathSizes sizes_;
  std::vector<std::string> absent_;
  Garbage garbage_;
  Pruned report_;
};

}  // namespace

void report_idle_file_rules(const ChainView& view, const Retention& retention, const Runtime& runtime) {
  std::vector<std::string> globs;
  for (const FileRetention& rule : retention.files) globs.push_back(rule.glob);
  GlobUse use("the retention rule for", globs);
  std::optional<StepContents> last;
  const auto fetch = [&](const StepRecord& record) {
    return fetch_contents(view.repository(), view.identity().run, record, last ? &*last : nullptr);
  };
  ReadAhead<StepContents> steps(view.repository(), fetch, [&](const StepRecord&, StepContents contents) {
    if (!last || last->layout != contents.layout) {
      for (const FileEntry& file : contents.layout->files()) use.note(file.path);
    }
    last = std::move(contents);
    return use.all_matched();
  });
  view.search([&](const StepRecord& record) { return use.all_matched() || steps.add(record); });
  steps.finish();
  use.report(runtime);
}

Pruned apply_retention(const ChainView& chain, ChainWriter* writer, const PruneRules& rules,
                       const EncodingOptions& encoding, Workers& workers) {
  const Runtime& runtime = workers.runtime();
  const ChainView view = chain.with_cache();
  Pruning pruning(view, rules, runtime);
  if (pruning.changes_nothing()) return pruning.report();
  Attempt attempt(view.repository(), view.chain().generation, runtime);
  if (writer == nullptr) attempt.start_dry_run([](ByteView) {});
  PathSearch paths(view, runtime);
  StoredEdges builder(view, paths, attempt, encoding, workers);
  try {
    pruning.prepare(builder, attempt, workers);
  } catch (const Error& error) {
    const ErrorClass kind = error.error_class();
    if (kind != ErrorClass::missing && kind != ErrorClass::corrupt && kind != ErrorClass::mismatch) throw;
    fail_because(error, {Advice::verify_and_repair}, "{}; nothing was pruned", error.what());
  }
  if (writer != nullptr) {
    pruning.commit(*writer, attempt);
    pruning.report_absent();
    pruning.report_unused_pin();
    try {
      remove_garbage(view.repository(), pruning.garbage(), runtime);
    } catch (const Error& error) {
      if (const std::string dropped = describe_deletions(pruning.report()); !dropped.empty())
        notify(runtime, NoticeKind::deleted, dropped);
      // An error of the store would be retried as a race, and the retry would report that nothing was pruned.
      fail_because(error.with_origin(ErrorOrigin::other), {Advice::sweep_orphans},
                   "the chain is pruned, but not all that it dropped was deleted: {}", error.what());
    }
  }
  return pruning.report();
}

}  // namespace pulsepack
