#include "pulsepack/prune.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "prune/garbage.h"
#include "prune/policy.h"
#include "prune/retention.h"
#include "pulsepack/advice.h"

namespace pulsepack {

namespace {

void add_pass(Pruned& total, Pruned pass) {
  pass.dropped_steps.insert(pass.dropped_steps.end(), total.dropped_steps.begin(), total.dropped_steps.end());
  if (!total.dropped_steps.empty()) std::ranges::sort(pass.dropped_steps);
  pass.dropped_abandoned_steps.insert(pass.dropped_abandoned_steps.begin(),
                                      total.dropped_abandoned_steps.begin(),
                                      total.dropped_abandoned_steps.end());
  pass.dropped_anchors += total.dropped_anchors;
  pass.deleted = {pass.deleted.count + total.deleted.count, pass.deleted.size + total.deleted.size};
  total = std::move(pass);
}

PruneRules rules_for(const Chain& chain, const PruneOptions& options, const Runtime& runtime) {
  if (!options.retention) {
    if (!chain.retention && options.sweep == Sweep::none)
      fail(ErrorClass::usage, {Advice::give_retention}, "the store has no retention policy");
    return {chain.retention.value_or(Retention{})};
  }
  PruneRules rules{.retention = with_milestones(*options.retention, chain.retention),
                   .drops_final_models = options.retention->drop_milestones};
  if (!rules.drops_final_models && rules.retention != options.retention) {
    notify(
        runtime, NoticeKind::assumed,
        fmt::format("the store's policy has milestones, so this keeps {}", describe_policy(rules.retention)),
        {Advice::drop_milestones});
  }
  return rules;
}

void prune_by(PruneRules rules, const ChainView& view, ChainWriter* writer, const EncodingOptions& encoding,
              Workers& workers, Pruned& report) {
  report_idle_file_rules(view, rules.retention, workers.runtime());
  try {
    add_pass(report, apply_retention(view, writer, rules, encoding, workers));
  } catch (const Error& error) {
    if (!is_disk_full(error) || writer == nullptr) throw;
    // First delete what needs no new edge, which may make room for the new edges.
    rules.only_deletes = true;
    add_pass(report, apply_retention(view, writer, rules, encoding, workers));
    if (report.deleted.count == 0) throw;
    notify(workers.runtime(), NoticeKind::fallback,
           fmt::format("the disk is full, so {} that needed no new edge went first",
                       format_size(report.deleted.size)));
    rules.only_deletes = false;
    add_pass(report, apply_retention(writer->load(), writer, rules, encoding, workers));
  }
}

// "6 steps: 1-4, 6, 8"
std::string list_steps(const std::vector<Step>& steps, std::string_view noun = "step") {
  std::string text = count_of(steps.size(), noun) + ": ";
  for (std::size_t first = 0, last = 0; first < steps.size(); first = ++last) {
    while (last + 1 < steps.size() && number_of(steps[last + 1]) == number_of(steps[last]) + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", number_of(steps[first]));
    if (last != first) text += fmt::format("-{}", number_of(steps[last]));
  }
  return text;
}

std::string list_paths(const std::vector<DroppedFiles>& dropped) {
  constexpr std::size_t kMostPaths = 8;
  std::set<std::string> paths;
  for (const DroppedFiles& files : dropped) paths.insert(files.paths.begin(), files.paths.end());
  return list_some(std::vector(paths.begin(), paths.end()), kMostPaths);
}

}  // namespace

std::vector<std::string> list_deletions(const Pruned& pruned) {
  std::multiset<Step> live(pruned.dropped_steps.begin(), pruned.dropped_steps.end());
  for (const Step step : pruned.dropped_abandoned_steps) live.extract(step);
  std::vector<std::string> phrases;
  if (!live.empty()) phrases.push_back(list_steps({live.begin(), live.end()}));
  if (!pruned.dropped_abandoned_steps.empty())
    phrases.push_back(list_steps(pruned.dropped_abandoned_steps, "abandoned step"));
  if (pruned.dropped_anchors != 0) phrases.push_back(count_of(pruned.dropped_anchors, "anchor"));
  if (!pruned.trimmed_steps.empty())
    phrases.push_back(fmt::format("files from {} ({})", list_steps(pruned.trimmed_steps),
                                  list_paths(pruned.dropped_files)));
  return phrases;
}

std::string describe_deletions(const Pruned& pruned) {
  const std::vector<std::string> phrases = list_deletions(pruned);
  return phrases.empty() ? "" : fmt::format("pruning dropped {}", fmt::join(phrases, "; "));
}

Pruned prune(Store& store, const PruneOptions& options, const Runtime& runtime) {
  const Repository repository(store, runtime);
  if (options.retention) check_retention(*options.retention);
  Workers workers(runtime);
  ChainWriter chain_writer(repository, options.writer, runtime);
  ChainWriter* writer = options.dry_run ? nullptr : &chain_writer;
  ChainReader dry_run_reader(repository, {options.writer.trust});
  ChainReader& chain = options.dry_run ? dry_run_reader : chain_writer.reader();
  Pruned report;
  try {
    chain.with_chain([&](const ChainView& view) {
      prune_by(rules_for(view.chain(), options, runtime), view, writer, options.encoding, workers, report);
    });
    if (options.sweep != Sweep::none) sweep_orphans(chain, writer, options.sweep, runtime, report);
  } catch (const Error&) {
    // The caller gets no report, so say what was deleted before the error.
    const std::string dropped = describe_deletions(report);
    if (!dropped.empty() && !options.dry_run) notify(runtime, NoticeKind::deleted, dropped);
    throw;
  }
  return report;
}

}  // namespace pulsepack
