#include "pulsepack/prune.h"

#include <algorithm>

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "prune/policy.h"
#include "prune/retention.h"
#include "prune/sweep.h"

namespace pulsepack {

namespace {

void add(Pruned& total, Pruned pass) {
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
    if (!chain.retention && options.sweep == Sweep::none) {
      fail(ErrorClass::usage,
           "the store has no retention policy; say what to keep with --keep-steps, --keep-anchors, "
           "--keep-every or --keep-files");
    }
    return {chain.retention.value_or(Retention{})};
  }
  PruneRules rules{.retention = with_milestones(*options.retention, chain.retention),
                   .drops_final_models = options.retention->drop_milestones};
  if (!rules.drops_final_models && rules.retention != options.retention) {
    notify(runtime, fmt::format("the store's policy has milestones, so this prunes by {}; --drop-milestones "
                                "gives them up",
                                describe_policy(rules.retention)));
  }
  return rules;
}

void prune_by(PruneRules rules, const ChainView& view, ChainWriter* writer, const EncodingOptions& encoding,
              Workers& workers, Pruned& report) {
  report_idle_file_rules(view, rules.retention, workers.runtime());
  try {
    add(report, apply_retention(view, writer, rules, encoding, workers));
  } catch (const Error& error) {
    if (!is_disk_full(error) || writer == nullptr) throw;
    // What can simply be deleted may make room for the new edges that the rest needs.
    rules.only_deletes = true;
    add(report, apply_retention(view, writer, rules, encoding, workers));
    if (report.deleted.count == 0) throw;
    notify(workers.runtime(), fmt::format("the disk is full, so {} that needed no new edge went first",
                                          format_size(report.deleted.size)));
    rules.only_deletes = false;
    add(report, apply_retention(writer->load(), writer, rules, encoding, workers));
  }
}

}  // namespace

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
    // The caller gets no report.
    const std::string dropped = describe_deletions(report);
    if (!dropped.empty() && !options.dry_run) notify(runtime, dropped);
    throw;
  }
  return report;
}

}  // namespace pulsepack
