#include "prune/retention.h"

#include <algorithm>

#include "base/fail.h"
#include "base/glob_use.h"
#include "base/text.h"
#include "chain/stored_edges.h"
#include "format/limits.h"
#include "prune/garbage.h"

namespace pulsepack {
namespace {

// The records that a plan changes, and the objects that this adds and leaves behind.
class Pruning {
 public:
  Pruning(const ChainView& view, const PruneRules& rules, const Runtime& runtime)
      : view_(view),
        rules_(rules),
        runtime_(runtime),
        records_(view.all_records()),
        plan_(plan_pruning(view, records_, rules)) {
    report_.kept_steps = plan_.kept.size();
  }

  bool changes_nothing() const {
    return plan_.changes_nothing() && (rules_.slack == 0 || view_.chain().retention == rules_.retention);
  }

  void prepare(StoredEdges& builder) {
    garbage_ = garbage_of_plan(view_.store(), plan_, runtime_);
    for (const StepRecord& record : plan_.dropped) {
      replaced_[record.serial] = std::nullopt;
      report_.dropped_steps.push_back(record.step);
    }
    report_.dropped_anchors = std::ranges::count_if(plan_.dropped_edges, &EdgeRecord::is_anchor);
    std::vector<EdgeRecord> relied_on;
    for (const auto& [serial, kept] : plan_.kept) {
      StepRecord record = kept.record;
      const bool trimmed = trim_edges(builder, kept, record);
      const bool changed = trimmed || kept.loses_edges || kept.loses_files;
      for (const EdgeRecord& edge : kept.record.edges) {
        const bool stays = std::ranges::find(record.edges, edge) != record.edges.end();
        if (stays && (changed || rules_.slack == 0)) relied_on.push_back(edge);
      }
      if (kept.new_edge_base) {
        record.edges.push_back(count_written(builder.build(kept_record(*kept.new_edge_base), kept.record)));
        ++(record.edges.back().is_anchor() ? report_.new_anchors : report_.new_deltas);
      }
      if (kept.loses_files) report_.trimmed_steps.push_back(record.step);
      if (changed) replaced_[serial] = std::move(record);
    }
    // A dropped edge may be the only path around a damaged one, so the kept edges are checked first.
    spare_edges(view_.store(), relied_on, garbage_, runtime_);
    report_.deleted = tally_of(garbage_);
  }

  void commit(ChainWriter& writer, Transaction& transaction) {
    const auto change = [&](const ChainView* current, ChainEdit& edit) {
      if (current->hash() != view_.hash()) check_still_applies(current->all_records());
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
    for (std::string& page : writer.commit(view_, transaction, change)) garbage_.emplace(std::move(page), 0);
  }

  const Garbage& garbage() const { return garbage_; }
  const Pruned& report() const { return report_; }

 private:
  const StepRecord* kept_record(Serial serial) const {
    return serial == kNoBase ? nullptr : &plan_.kept.at(serial).record;
  }

  bool trim_edges(StoredEdges& builder, const PrunePlan::Kept& kept, StepRecord& record) {
    for (EdgeRecord& edge : record.edges) {
      if (!kept.loses_files && (edge.is_anchor() || !plan_.kept.at(edge.base).loses_files)) continue;
      const std::optional<BuiltEdge> trimmed = builder.trim(edge, kept_record(edge.base), kept.record);
      if (!trimmed) continue;
      for (const NamedObject& object : objects_of_edge(view_.store(), edge))
        garbage_.emplace(object.key, object.size);
      edge = count_written(*trimmed);
    }
    return record.edges != kept.record.edges;
  }

  EdgeRecord count_written(const BuiltEdge& built) {
    for (const NamedObject& object : objects_of_edge(built.record, built.edge)) {
      if (garbage_.erase(object.key) != 0) continue;
      ++report_.written.count;
      report_.written.size += object.size;
    }
    return built.record;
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
  const std::vector<StepRecord> records_;
  const PrunePlan plan_;
  std::map<Serial, std::optional<StepRecord>> replaced_;
  Garbage garbage_;
  Pruned report_;
};

}  // namespace

void check_retention(const Retention& retention) {
  for (const FileRetention& rule : retention.files) {
    if (rule.glob.empty() || rule.glob.size() > limits::kPathSize || !is_utf8(rule.glob)) {
      fail(ErrorClass::usage, "the glob {} must be 1 to {} bytes of UTF-8", quote(rule.glob),
           limits::kPathSize);
    }
  }
}

void report_idle_file_rules(const ChainView& view, const Retention& retention, const Runtime& runtime) {
  std::vector<std::string> globs;
  for (const FileRetention& rule : retention.files) globs.push_back(rule.glob);
  GlobUse use("--keep-files", globs);
  std::optional<StepContents> contents;
  view.search([&](const StepRecord& record) {
    if (use.all_matched()) return true;
    contents = fetch_contents(view.store(), view.identity().run, record, contents ? &*contents : nullptr);
    for (const FileEntry& file : contents->layout->files()) use.note(file.path);
    return false;
  });
  use.report(runtime);
}

Pruned apply_retention(const ChainView& view, ChainWriter* writer, const PruneRules& rules,
                       const EncodingOptions& encoding, Workers& workers) {
  const Runtime& runtime = workers.runtime();
  Pruning pruning(view, rules, runtime);
  if (pruning.changes_nothing()) return pruning.report();
  Transaction transaction(view.store(), view.chain().generation, runtime);
  if (writer == nullptr) transaction.start_dry_run([](ByteView) {});
  StoredEdges builder(view, transaction, encoding, workers);
  try {
    pruning.prepare(builder);
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::missing && error.error_class() != ErrorClass::corrupt) throw;
    throw Error(
        error.error_class(),
        fmt::format("{}; nothing was pruned, so see `pulsepack verify` and `pulsepack repair`", error.what()),
        error.object());
  }
  if (writer != nullptr) {
    pruning.commit(*writer, transaction);
    try {
      remove_garbage(view.store(), pruning.garbage(), runtime);
    } catch (const Error& error) {
      // The error names no object, so it is not retried as a race, which would report that nothing was
      // pruned.
      fail(error.error_class(),
           "the chain is pruned, but not all that it dropped was deleted: {}; `pulsepack prune --orphans` "
           "sweeps the rest",
           error.what());
    }
  }
  return pruning.report();
}

}  // namespace pulsepack
