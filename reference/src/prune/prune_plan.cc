#include "prune/prune_plan.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "pipeline/step_contents.h"

namespace pulsepack {
namespace {

// An old anchor stays if its step would otherwise be this many deltas from one. That bounds both the time of
// a restore and what one lost delta takes with it.
constexpr std::uint64_t kLongestPath = 64;
// Old steps stay under the slack only while they take less room than this many anchors.
constexpr std::uint64_t kSlackInAnchors = 4;

struct Wanted {
  std::set<Serial> steps;
  std::set<Serial> anchors;
  std::set<Serial> tagged;
};

bool is_milestone(const StepRecord& record, const Retention& retention) {
  return retention.keep_every != 0 && number_of(record.step) % retention.keep_every == 0;
}

Wanted apply_rules(const std::vector<StepRecord>& records, const PruneRules& rules) {
  const Retention& retention = rules.retention;
  const bool keeps_all =
      retention.keep_steps == 0 && retention.keep_anchors == 0 && retention.keep_every == 0;
  Wanted wanted;
  std::uint64_t newer_steps = 0;
  std::uint64_t newer_anchors = 0;
  for (auto record = records.rbegin(); record != records.rend(); ++record) {
    if (record->abandoned) {
      if (keeps_all || records.back().serial - record->serial < retention.keep_steps)
        wanted.steps.insert(record->serial);
      continue;
    }
    const bool recent = newer_steps++ < std::max<std::uint64_t>(retention.keep_steps, 1);
    const bool recent_anchor = record->has_anchor() && newer_anchors++ < retention.keep_anchors;
    if (keeps_all || recent || recent_anchor || is_milestone(*record, retention))
      wanted.steps.insert(record->serial);
    // While the run goes on, each anchor among the recent steps will in time be the start of the oldest one.
    if (recent_anchor || retention.keep_anchors == 0 || (recent && rules.slack != 0))
      wanted.anchors.insert(record->serial);
  }
  return wanted;
}

// Keeps the unwanted steps that a wanted one builds on, as far as the slack allows. A milestone is kept for
// ever, so it gets a bridging delta at once.
void keep_short_paths(const std::vector<StepRecord>& records, const PruneRules& rules, Wanted& wanted) {
  std::uint64_t anchor_size = 0;
  for (const StepRecord& record : records) {
    for (const EdgeRecord& edge : record.edges) {
      if (edge.is_anchor()) anchor_size = std::max(anchor_size, edge.total_size);
    }
  }
  const auto is_stranded = [&](const StepRecord& record) {
    return std::ranges::none_of(record.edges, [&](const EdgeRecord& edge) {
      return edge.is_anchor() || wanted.steps.contains(edge.base);
    });
  };
  for (const StepRecord& record : records) {
    if (record.abandoned || !wanted.steps.contains(record.serial) || is_milestone(record, rules.retention) ||
        wanted.tagged.contains(record.serial))
      continue;
    std::vector<Serial> path;
    std::uint64_t size = 0;
    for (const StepRecord* at = &record; is_stranded(*at) && path.size() <= rules.slack;) {
      const EdgeRecord& nearest = *std::ranges::max_element(at->edges, {}, &EdgeRecord::base);
      at = &*std::ranges::lower_bound(records, nearest.base, {}, &StepRecord::serial);
      path.push_back(at->serial);
      size += nearest.total_size;
    }
    if (path.size() > rules.slack || size / kSlackInAnchors > anchor_size) continue;
    wanted.steps.insert(path.begin(), path.end());
    wanted.anchors.insert(path.begin(), path.end());
  }
}

void keep_all_paths(const std::vector<StepRecord>& records, Wanted& wanted) {
  for (auto record = records.rbegin(); record != records.rend(); ++record) {
    if (!wanted.steps.contains(record->serial)) continue;
    wanted.anchors.insert(record->serial);
    if (!record->has_anchor())
      wanted.steps.insert(std::ranges::max(record->edges, {}, &EdgeRecord::base).base);
  }
}

// Goes through the records oldest first, and makes sure that each kept step has a path from a kept anchor.
class EdgeChooser {
 public:
  explicit EdgeChooser(const Wanted& wanted) : wanted_(wanted) {}

  void add(const StepRecord& record) {
    std::optional<std::uint64_t> depth = depth_by_deltas(record);
    const bool has_anchor = record.has_anchor();
    const bool is_worth_new_edge = !record.abandoned || wanted_.tagged.contains(record.serial);
    if (!wanted_.steps.contains(record.serial) || (!is_worth_new_edge && !depth && !has_anchor)) {
      plan_.dropped.push_back(record);
      plan_.dropped_edges.insert(plan_.dropped_edges.end(), record.edges.begin(), record.edges.end());
      passed_anchor_ = passed_anchor_ || (has_anchor && !record.abandoned);
      return;
    }
    PrunePlan::Kept kept{record};
    if (!depth) {
      kept.new_edge_base = last_live_;
      depth = last_live_ == kNoBase ? kLongestPath : depths_.at(last_live_) + 1;
    }
    const bool is_far = *depth >= kLongestPath;
    const bool keeps_anchor =
        has_anchor && (record.abandoned || wanted_.anchors.contains(record.serial) || is_far);
    if (keeps_anchor) kept.new_edge_base.reset();
    if (kept.new_edge_base && is_far && passed_anchor_) kept.new_edge_base = kNoBase;
    depths_[record.serial] = keeps_anchor || kept.new_edge_base == kNoBase ? 0 : *depth;

    kept.record.edges.clear();
    for (const EdgeRecord& edge : record.edges) {
      const bool stays = edge.is_anchor() ? keeps_anchor : depths_.contains(edge.base);
      (stays ? kept.record.edges : plan_.dropped_edges).push_back(edge);
    }
    kept.loses_edges = kept.record.edges != record.edges;
    plan_.kept.emplace(record.serial, std::move(kept));
    if (record.abandoned) return;
    last_live_ = record.serial;
    passed_anchor_ = false;
  }

  PrunePlan take_plan() { return std::move(plan_); }

 private:
  std::optional<std::uint64_t> depth_by_deltas(const StepRecord& record) const {
    std::optional<std::uint64_t> depth;
    for (const EdgeRecord& edge : record.edges) {
      if (const auto base = depths_.find(edge.base); base != depths_.end())
        depth = std::min(depth.value_or(UINT64_MAX), base->second + 1);
    }
    return depth;
  }

  const Wanted& wanted_;
  PrunePlan plan_;
  std::map<Serial, std::uint64_t> depths_;  // of the steps that stay: how many deltas from an anchor
  Serial last_live_ = kNoBase;
  // Whether an anchor was dropped since `last_live_`, so that a new one costs no extra room.
  bool passed_anchor_ = false;
};

// Where several rules match a file, the one that keeps it longest counts.
bool has_expired(const std::string& path, const std::vector<FileRetention>& rules, Step step,
                 std::uint64_t newer_steps) {
  bool matched = false;
  for (const FileRetention& rule : rules) {
    if (!path_matches({&rule.glob, 1}, path)) continue;
    if (rule.keep_steps == 0 && rule.keep_every == 0) return false;  // it sets no rule
    if (newer_steps < rule.keep_steps || (rule.keep_every != 0 && number_of(step) % rule.keep_every == 0))
      return false;
    matched = true;
  }
  return matched;
}

std::vector<FileRange> files_to_drop(const Layout& layout, const StepRecord& record,
                                     const std::vector<FileRetention>& rules, std::uint64_t newer_steps) {
  const ItemSet kept = kept_items(layout, record);
  std::vector<FileRange> ranges;
  for (std::uint32_t file = 0; file < layout.files().size(); ++file) {
    if (kept[layout.item_of_file(file)] &&
        !has_expired(layout.files()[file].path, rules, record.step, newer_steps))
      continue;
    if (ranges.empty() || ranges.back().first + ranges.back().count != file) ranges.push_back({file, 0});
    ++ranges.back().count;
  }
  return ranges;
}

void choose_files(const ChainView& view, const std::vector<StepRecord>& records, const PruneRules& rules,
                  PrunePlan& plan) {
  const std::vector<FileRetention>& files = rules.retention.files;
  const auto limits = std::ranges::minmax(files, {}, &FileRetention::keep_steps);
  const bool was_applied = rules.slack != 0 && view.chain().retention == rules.retention;
  std::optional<StepContents> contents;
  std::uint64_t live_steps = 0;
  for (auto record = records.rbegin(); record != records.rend(); ++record) {
    const std::uint64_t newer_steps = record->abandoned ? live_steps : live_steps++;
    const auto kept = plan.kept.find(record->serial);
    if (kept == plan.kept.end() || newer_steps < std::max<std::uint64_t>(limits.min.keep_steps, 1)) continue;
    if (view.chain().is_tagged(record->serial)) continue;
    contents = fetch_contents(view.store(), view.identity().run, *record, contents ? &*contents : nullptr);
    std::vector<FileRange> dropped = files_to_drop(*contents->layout, *record, files, newer_steps);
    kept->second.loses_files = dropped != record->dropped_files;
    // An earlier pass has handled this step, and so all older ones.
    if (was_applied && newer_steps >= limits.max.keep_steps && !dropped.empty() && !kept->second.loses_files)
      return;
    kept->second.record.dropped_files = std::move(dropped);
  }
}

}  // namespace

bool PrunePlan::changes_nothing() const {
  return dropped_edges.empty() &&
         std::ranges::none_of(kept, [](const auto& entry) { return entry.second.loses_files; });
}

PrunePlan plan_pruning(const ChainView& view, const std::vector<StepRecord>& records,
                       const PruneRules& rules) {
  for (const StepRecord& record : records) {
    for (const EdgeRecord& edge : record.edges) {
      // base_of() has the error for a chain that is broken in this way.
      if (!edge.is_anchor() && !std::ranges::binary_search(records, edge.base, {}, &StepRecord::serial))
        view.base_of(edge);
    }
  }
  Wanted wanted = apply_rules(records, rules);
  for (const auto& [name, serial] : view.chain().tags) wanted.tagged.insert(serial);
  wanted.steps.insert(wanted.tagged.begin(), wanted.tagged.end());
  if (rules.slack != 0) keep_short_paths(records, rules, wanted);
  if (rules.only_deletes) keep_all_paths(records, wanted);
  EdgeChooser chooser(wanted);
  for (const StepRecord& record : records) chooser.add(record);
  PrunePlan plan = chooser.take_plan();
  if (!rules.retention.files.empty() && !rules.only_deletes) choose_files(view, records, rules, plan);
  return plan;
}

}  // namespace pulsepack
