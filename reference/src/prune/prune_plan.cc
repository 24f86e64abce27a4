#include "prune/prune_plan.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "pipeline/step_contents.h"
#include "prune/policy.h"
#include "repository/read_ahead.h"

namespace pulsepack {
namespace {

// An old anchor stays if its step would otherwise be this many deltas from one. That bounds both the time of
// a restore and the number of steps that depend on one delta.
constexpr std::uint64_t kLongestPath = 64;
// The extra steps that `slack` allows must be smaller together than this many anchors.
constexpr std::uint64_t kSlackInAnchors = 4;

struct Wanted {
  std::set<Serial> steps;
  std::set<Serial> anchors;
  std::set<Serial> recent;
  std::set<Serial> permanent;  // tagged steps, milestones and final models
};

bool divides(std::uint64_t every, Step step) { return every != 0 && number_of(step) % every == 0; }

// A step that is to keep some files has to stay itself.
bool is_milestone(const StepRecord& record, const Retention& retention) {
  return divides(retention.keep_every, record.step) ||
         std::ranges::any_of(retention.files, [&](const FileRetention& rule) {
           return divides(rule.keep_every, record.step);
         });
}

const EdgeRecord& nearest_edge(const StepRecord& record) {
  return *std::ranges::max_element(record.edges, {}, &EdgeRecord::base);
}

// A trainer that restarted from an old checkpoint saves steps below the head, which are newer than the head.
bool is_newer_than_head(const StepRecord& record, const SaveNote& note, const SaveNote& head) {
  return !record.abandoned && head.saved_at != 0 && note.rewound_at == note.saved_at &&
         note.saved_at > head.saved_at;
}

Wanted apply_rules(const Chain& chain, const std::vector<StepRecord>& records, const PruneRules& rules,
                   StepAges& ages) {
  const Retention& retention = rules.retention;
  Wanted wanted;
  std::vector<std::size_t> expired;
  std::uint64_t newer_anchors = 0;
  for (std::size_t i = records.size(); i-- > 0;) {
    const StepRecord& record = records[i];
    const bool recent = ages.age(i) < std::max<std::uint64_t>(retention.keep_steps, 1);
    const bool recent_anchor =
        !record.abandoned && record.has_anchor() && newer_anchors < retention.keep_anchors;
    if (recent_anchor && ages.note(i).counts_as_checkpoint()) ++newer_anchors;
    if (chain.is_tagged(record.serial) || is_milestone(record, retention))
      wanted.permanent.insert(record.serial);
    if (!record.abandoned && (recent || recent_anchor)) wanted.recent.insert(record.serial);
    if (!drops_steps(retention) || recent || recent_anchor || wanted.permanent.contains(record.serial)) {
      wanted.steps.insert(record.serial);
    } else {
      expired.push_back(i);
    }
    // During a run, keep the anchors of recent steps: each will later start the path to the oldest kept step.
    if (recent_anchor || retention.keep_anchors == 0 || (recent && rules.slack != 0))
      wanted.anchors.insert(record.serial);
  }
  ages.fetch(expired, /*may_be_missing=*/true);
  for (const std::size_t i : expired) {
    const SaveNote note = ages.note(i);
    const bool is_kept_final = note.is_final && !rules.drops_final_models;
    if (is_kept_final) wanted.permanent.insert(records[i].serial);
    if (is_kept_final || is_newer_than_head(records[i], note, ages.note(records.size() - 1)))
      wanted.steps.insert(records[i].serial);
  }
  return wanted;
}

// Keeps the unwanted steps that a wanted one builds on, as far as the slack allows. A milestone is kept for
// ever, so it gets a bridging delta at once.
void keep_short_paths(const std::vector<StepRecord>& records, const PruneRules& rules, Wanted& wanted) {
  std::uint64_t anchor_size = 0;
  for (const StepRecord& record : records) {
    for (const EdgeRecord& edge : record.edges) {
      if (edge.is_anchor()) anchor_size = std::max(anchor_size, edge.fetch_size());
    }
  }
  const auto is_stranded = [&](const StepRecord& record) {
    return std::ranges::none_of(record.edges, [&](const EdgeRecord& edge) {
      return edge.is_anchor() || wanted.steps.contains(edge.base);
    });
  };
  for (const StepRecord& record : records) {
    if (!wanted.steps.contains(record.serial) || wanted.permanent.contains(record.serial)) continue;
    std::vector<Serial> path;
    std::uint64_t size = 0;
    for (const StepRecord* at = &record; is_stranded(*at) && path.size() <= rules.slack;) {
      const EdgeRecord& nearest = nearest_edge(*at);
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
    if (!record->has_anchor()) wanted.steps.insert(nearest_edge(*record).base);
  }
}

std::map<Serial, std::uint64_t> onward_sizes(const std::vector<StepRecord>& records, const Wanted& wanted) {
  std::map<Serial, std::uint64_t> sizes;
  for (auto record = records.rbegin(); record != records.rend(); ++record) {
    if (!wanted.steps.contains(record->serial) || record->has_anchor()) continue;
    const EdgeRecord& edge = nearest_edge(*record);
    const std::uint64_t size = sizes[record->serial] + edge.total_size;
    sizes[edge.base] = std::max(sizes[edge.base], size);
  }
  return sizes;
}

// Goes through the records oldest first, and makes sure that each kept step has a path from a kept anchor.
class EdgeChooser {
 public:
  EdgeChooser(const std::vector<StepRecord>& records, const Wanted& wanted, bool anchors_by_cost)
      : wanted_(wanted), anchors_by_cost_(anchors_by_cost), onward_(onward_sizes(records, wanted)) {}

  void add(const StepRecord& record) {
    const bool has_anchor = record.has_anchor();
    if (!wanted_.steps.contains(record.serial)) {
      plan_.dropped.push_back(record);
      plan_.dropped_edges.insert(plan_.dropped_edges.end(), record.edges.begin(), record.edges.end());
      passed_anchor_ = passed_anchor_ || (has_anchor && !record.abandoned);
      return;
    }
    PrunePlan::Kept kept{.record = record,
                         .is_recent = wanted_.recent.contains(record.serial),
                         .onward_size = onward_[record.serial]};
    std::optional<std::uint64_t> depth = depth_by_deltas(record);
    if (!depth) {
      // No live step is made to depend on an abandoned one.
      const Serial base = record.abandoned ? last_kept_ : last_live_;
      kept.new_edge_base = base;
      depth = base == kNoBase ? kLongestPath : depths_.at(base) + 1;
    }
    const bool is_far = *depth >= kLongestPath;
    const bool keeps_anchor = has_anchor && (record.abandoned || wanted_.anchors.contains(record.serial) ||
                                             is_far || costs_too_much_without_anchor(kept));
    if (keeps_anchor) kept.new_edge_base.reset();
    if (kept.new_edge_base && is_far && passed_anchor_) kept.new_edge_base = kNoBase;
    depths_[record.serial] = keeps_anchor || kept.new_edge_base == kNoBase ? 0 : *depth;

    kept.record.edges.clear();
    for (const EdgeRecord& edge : record.edges) {
      const bool stays = edge.is_anchor() ? keeps_anchor : depths_.contains(edge.base);
      (stays ? kept.record.edges : plan_.dropped_edges).push_back(edge);
    }
    kept.loses_edges = kept.record.edges != record.edges;
    // The size of a new edge is known only once it is built.
    sizes_.set(record.serial, kept.new_edge_base ? sizes_.at(*kept.new_edge_base) : sizes_.of(kept.record));
    plan_.kept.emplace(record.serial, std::move(kept));
    last_kept_ = record.serial;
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

  // Uses the anchor's size as an estimate for the step and for a bridging delta, so that no manifest is read.
  bool costs_too_much_without_anchor(const PrunePlan::Kept& kept) const {
    const std::uint64_t anchor =
        std::ranges::find_if(kept.record.edges, &EdgeRecord::is_anchor)->fetch_size();
    const std::uint64_t size =
        kept.new_edge_base ? sizes_.at(*kept.new_edge_base) + anchor : sizes_.by_deltas(kept.record);
    return anchors_by_cost_ && size + kept.onward_size > most_path_size(anchor);
  }

  const Wanted& wanted_;
  const bool anchors_by_cost_;
  std::map<Serial, std::uint64_t> onward_;
  PathSizes sizes_;
  PrunePlan plan_;
  std::map<Serial, std::uint64_t> depths_;  // of the steps that stay: how many deltas from an anchor
  Serial last_kept_ = kNoBase;
  Serial last_live_ = kNoBase;
  // Whether an anchor was dropped since `last_live_`, so that a new one costs no extra room.
  bool passed_anchor_ = false;
};

// For each rule, the newest live step that still has a file of it. A run that saves weights often, and its
// optimizer seldom, could not resume without that one.
class NewestCopies {
 public:
  NewestCopies(const ChainView& view, PrunePlan& plan) : view_(view), plan_(plan) {}

  Serial of(const FileRetention& rule) {
    const auto [found, is_new] = serials_.try_emplace(rule.glob, kNoBase);
    for (auto it = std::reverse_iterator(plan_.kept.upper_bound(plan_.newest_checkpoint));
         is_new && it != plan_.kept.rend(); ++it) {
      if (it->second.record.abandoned || !has_file_of(rule, it->second.record)) continue;
      plan_.newest_copies.insert(it->first);
      return found->second = it->first;
    }
    return found->second;
  }

 private:
  bool has_file_of(const FileRetention& rule, const StepRecord& record) {
    last_ = fetch_contents(view_.repository(), view_.identity().run, record, last_ ? &*last_ : nullptr);
    const Layout& layout = *last_->layout;
    const ItemSet kept = kept_items(layout, record);
    for (std::uint32_t file = 0; file < layout.files().size(); ++file) {
      if (kept[layout.item_of_file(file)] && path_matches({&rule.glob, 1}, layout.files()[file].path))
        return true;
    }
    return false;
  }

  const ChainView& view_;
  PrunePlan& plan_;
  std::map<std::string, Serial> serials_;
  std::optional<StepContents> last_;
};

// Where several rules match a file, the one that keeps it longest counts.
bool has_expired(const std::string& path, const std::vector<FileRetention>& rules, const StepRecord& record,
                 std::uint64_t newer_steps, NewestCopies& newest) {
  bool matched = false;
  for (const FileRetention& rule : rules) {
    if (!path_matches({&rule.glob, 1}, path)) continue;
    if (rule.keep_steps == 0 && rule.keep_every == 0) return false;  // it sets no rule
    if (newer_steps < rule.keep_steps || divides(rule.keep_every, record.step)) return false;
    if (newest.of(rule) == record.serial) return false;
    matched = true;
  }
  return matched;
}

std::vector<FileRange> files_to_drop(const Layout& layout, const StepRecord& record,
                                     const std::vector<FileRetention>& rules, std::uint64_t newer_steps,
                                     NewestCopies& newest, std::vector<std::string>& lost) {
  const ItemSet kept = kept_items(layout, record);
  std::vector<FileRange> ranges;
  for (std::uint32_t file = 0; file < layout.files().size(); ++file) {
    if (kept[layout.item_of_file(file)]) {
      if (!has_expired(layout.files()[file].path, rules, record, newer_steps, newest)) continue;
      lost.push_back(layout.files()[file].path);
    }
    if (ranges.empty() || ranges.back().first + ranges.back().count != file) ranges.push_back({file, 0});
    ++ranges.back().count;
  }
  return ranges;
}

void choose_files(const ChainView& view, const std::vector<StepRecord>& records, const PruneRules& rules,
                  StepAges& ages, PrunePlan& plan) {
  const std::vector<FileRetention>& files = rules.retention.files;
  const auto limits = std::ranges::minmax(files, {}, &FileRetention::keep_steps);
  const bool was_applied = rules.slack != 0 && view.chain().retention == rules.retention;
  std::optional<StepContents> last;
  const auto fetch = [&](const StepRecord& record) {
    return fetch_contents(view.repository(), view.identity().run, record, last ? &*last : nullptr);
  };
  NewestCopies newest(view, plan);
  const auto choose = [&](const StepRecord& record, StepContents fetched) {
    const StepContents& contents = last.emplace(std::move(fetched));
    if (is_newer_than_head(record, contents.manifest.save, ages.note(records.size() - 1))) return false;
    const std::uint64_t age =
        ages.age(std::ranges::lower_bound(records, record.serial, {}, &StepRecord::serial) - records.begin());
    PrunePlan::Kept& kept = plan.kept.at(record.serial);
    std::vector<FileRange> dropped =
        files_to_drop(*contents.layout, record, files, age, newest, kept.lost_files);
    kept.loses_files = !kept.lost_files.empty();
    // If an earlier pass has handled this step, it has handled all older ones.
    if (!kept.loses_files) return was_applied && age >= limits.max.keep_steps && !dropped.empty();
    kept.record.dropped_files = std::move(dropped);
    return false;
  };
  ReadAhead<StepContents> steps(view.repository(), fetch, choose);
  for (std::size_t i = records.size(); i-- > 0;) {
    const Serial serial = records[i].serial;
    if (!plan.kept.contains(serial) || ages.age(i) < std::max<std::uint64_t>(limits.min.keep_steps, 1) ||
        view.chain().is_tagged(serial))
      continue;
    if (steps.add(records[i])) break;
  }
  steps.finish();
}

}  // namespace

std::uint64_t PathSizes::by_deltas(const StepRecord& record) const {
  std::uint64_t size = UINT64_MAX;
  for (const EdgeRecord& edge : record.edges) {
    if (!edge.is_anchor() && sizes_.contains(edge.base))
      size = std::min(size, at(edge.base) + edge.total_size);
  }
  return size;
}

std::uint64_t PathSizes::of(const StepRecord& record) const {
  const auto anchor = std::ranges::find_if(record.edges, &EdgeRecord::is_anchor);
  return std::min(by_deltas(record), anchor == record.edges.end() ? UINT64_MAX : anchor->fetch_size());
}

bool PrunePlan::changes_nothing() const {
  return dropped_edges.empty() &&
         std::ranges::none_of(kept, [](const auto& entry) { return entry.second.loses_files; });
}

PrunePlan plan_pruning(const ChainView& view, const std::vector<StepRecord>& records, const PruneRules& rules,
                       SaveNotes& notes) {
  for (const StepRecord& record : records) {
    for (const EdgeRecord& edge : record.edges) {
      // base_of() throws the right error for an edge whose base is not kept.
      if (!edge.is_anchor() && !std::ranges::binary_search(records, edge.base, {}, &StepRecord::serial))
        view.base_of(edge);
    }
  }
  StepAges ages(view, records, rules.retention, notes);
  Wanted wanted = apply_rules(view.chain(), records, rules, ages);
  if (rules.slack != 0) keep_short_paths(records, rules, wanted);
  if (rules.only_deletes) keep_all_paths(records, wanted);
  EdgeChooser chooser(records, wanted, !view.chain().settings.anchor_every);
  for (const StepRecord& record : records) chooser.add(record);
  PrunePlan plan = chooser.take_plan();
  for (std::size_t i = records.size(); i-- > 0 && ages.age(i) == 0;) {
    if (!records[i].abandoned) plan.newest_checkpoint = records[i].serial;
  }
  if (!rules.retention.files.empty() && !rules.only_deletes) choose_files(view, records, rules, ages, plan);
  for (const StepRecord& record : plan.dropped) notes.erase(record.manifest.sha256);
  return plan;
}

}  // namespace pulsepack
