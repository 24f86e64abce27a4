#include "pulsepack/verify.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "chain/chain_reader.h"
#include "chain/rebuild.h"
#include "checkpoint/input_use.h"
#include "pipeline/item_differences.h"
#include "pipeline/same_weights.h"
#include "verify/audit.h"

namespace pulsepack {
namespace {

// Adds the store's exclusions, except those that match a file of the step: they were set after it was
// published, and must not hide that file.
InputOptions with_exclusions(InputOptions input, const StoreSettings& settings, const Layout& step) {
  for (const std::string& glob : settings.exclude) {
    const auto matches = [&](const FileEntry& file) { return path_matches({&glob, 1}, file.path); };
    if (std::ranges::none_of(step.files(), matches)) input.exclude.push_back(glob);
  }
  return input;
}

}  // namespace

ErrorClass Damage::error_class() const {
  return std::ranges::min(faults, {}, &Fault::error_class).error_class;
}

Hints Damage::hints() const {
  Hints all;
  for (const Fault& fault : faults) {
    for (const Hint& hint : fault.hints) {
      if (std::ranges::count(all, hint) == 0) all.push_back(hint);
    }
  }
  return all;
}

Verified verify(Store& store, const VerifyOptions& options, const Runtime& runtime) {
  const Repository repository(store, runtime);
  Audit audit(repository, options, runtime);
  audit.run();
  return audit.report_with_kept_chains();
}

VerifiedStep verify_step(Store& store, const VerifyStepOptions& options, const Runtime& runtime) {
  const Repository repository = Repository(store, runtime).without_local_copies();
  std::optional<LocalCheckpoint> local;
  Workers workers(runtime);
  VerifiedStep verified;
  StepContents contents;
  StepRecord record;
  ChainReader(repository, {options.trust, runtime.on_notice})
      .with_step(options.step, [&](const ChainView& view, const StepRecord& selected) {
        record = selected;
        contents = fetch_contents(repository, view.identity().run, record);
        if (options.against) {
          local.emplace(*options.against, LocalCheckpoint::Purpose::inspect,
                        with_exclusions(options.input, view.chain().settings, *contents.layout));
        }
        const ItemSet kept = kept_items(*contents.layout, record);
        const Path path = rebuild_step(view, {record.serial, &contents, kept, {"verifying"}}, workers);
        verified = {record.step, record.manifest.sha256,
                    checked_digests(contents, kept, Verification::digest), path.hops.size() - 1};
      });
  verified.pruned_files = record.dropped_file_count();
  if (!local) return verified;
  const Layout& layout = local->layout();
  const std::vector<ItemDigest> items = hash_items(*local, contents.scheme(), workers);
  verified.local_digests = digests_of(contents.scheme(), layout, items);
  verified.same_weights = have_same_weights(*contents.layout, contents.items, layout, items);
  for (ItemDifference& difference : item_differences(contents, record, layout, items))
    verified.differences.push_back(std::move(difference.text));
  InputUse(options.input).note(*local).report(runtime);
  // Name what was not compared, because people delete a folder once it matches.
  for (const std::string& path : local->excluded()) {
    notify(runtime, NoticeKind::left_out,
           fmt::format("{} was not compared, and the store may lack it", quote(path)));
    // Only the caller's own exclusion says that a file does not matter.
    if (!path_matches(options.input.exclude, path) && may_hide_weights({path, FileKind::opaque}))
      verified.same_weights = false;
  }
  return verified;
}

}  // namespace pulsepack
