#include "pulsepack/prune.h"

#include <algorithm>

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "prune/retention.h"
#include "prune/sweep.h"

namespace pulsepack {

namespace {

void add(Pruned& total, Pruned pass) {
  pass.dropped_steps.insert(pass.dropped_steps.end(), total.dropped_steps.begin(), total.dropped_steps.end());
  if (!total.dropped_steps.empty()) std::ranges::sort(pass.dropped_steps);
  pass.dropped_anchors += total.dropped_anchors;
  pass.deleted = {pass.deleted.count + total.deleted.count, pass.deleted.size + total.deleted.size};
  total = std::move(pass);
}

}  // namespace

Pruned prune(Store& store, const PruneOptions& options, const Runtime& runtime) {
  if (options.retention) check_retention(*options.retention);
  Workers workers(runtime);
  ChainWriter chain_writer(store, options.writer, runtime);
  ChainWriter* writer = options.dry_run ? nullptr : &chain_writer;
  ChainReader dry_run_reader(store, {options.writer.trust});
  ChainReader& chain = options.dry_run ? dry_run_reader : chain_writer.reader();
  Pruned report;
  chain.with_chain([&](const ChainView& view) {
    const std::optional<Retention>& retention =
        options.retention ? options.retention : view.chain().retention;
    if (!retention && options.sweep == Sweep::none) {
      fail(ErrorClass::usage,
           "the store has no retention policy; say what to keep with --keep-steps, --keep-anchors, "
           "--keep-every or --keep-files");
    }
    PruneRules rules{retention.value_or(Retention{})};
    report_idle_file_rules(view, rules.retention, runtime);
    try {
      add(report, apply_retention(view, writer, rules, options.encoding, workers));
    } catch (const Error& error) {
      if (!is_disk_full(error)) throw;
      // What can simply be deleted may make room for the new edges that the rest needs.
      rules.only_deletes = true;
      add(report, apply_retention(view, writer, rules, options.encoding, workers));
      if (report.deleted.count == 0) throw;
      notify(runtime, fmt::format("the disk is full, so {} that needed no new edge went first",
                                  format_size(report.deleted.size)));
      rules.only_deletes = false;
      add(report, apply_retention(chain.load(), writer, rules, options.encoding, workers));
    }
  });
  if (options.sweep != Sweep::none) sweep_orphans(chain, writer, options.sweep, runtime, report);
  return report;
}

}  // namespace pulsepack
