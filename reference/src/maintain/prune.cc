#include "pulsepack/prune.h"

#include "base/fail.h"
#include "maintain/chain_races.h"
#include "maintain/retention.h"
#include "maintain/sweep.h"

namespace pulsepack {

Pruned prune(Store& store, const PruneOptions& options, const Runtime& runtime) {
  if (options.retention) check_retention(*options.retention);
  Workers workers(runtime);
  ChainWriter chain_writer(store, options.writer, runtime);
  ChainWriter* writer = options.dry_run ? nullptr : &chain_writer;
  const auto load = [&] {
    return options.dry_run ? ChainView::load(store, options.writer.trust) : chain_writer.load();
  };
  ChainView view = load();
  Pruned report;
  retry_on_newer_chain(view, load, [&] {
    const std::optional<Retention>& retention =
        options.retention ? options.retention : view.chain().retention;
    if (!retention && options.sweep == Sweep::none) {
      fail(ErrorClass::usage,
           "the store has no retention policy; say what to keep with --keep-steps, --keep-anchors, "
           "--keep-every or --keep-files");
    }
    report = apply_retention(view, writer, {retention.value_or(Retention{})}, options.encoding, workers);
  });
  if (options.sweep != Sweep::none) sweep_orphans(load, writer, options.sweep, runtime, report);
  return report;
}

}  // namespace pulsepack
