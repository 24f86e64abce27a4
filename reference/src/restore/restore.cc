#include "pulsepack/restore.h"

#include "base/fail.h"
#include "base/glob_use.h"
#include "base/text.h"
#include "chain/candidate_base.h"
#include "chain/chain_reader.h"
#include "chain/rebuild.h"
#include "checkpoint/staged_checkpoint.h"
#include "restore/selection.h"

namespace pulsepack {
namespace {

void write_new_headers(const Selection& selection, StagedCheckpoint& staged) {
  for (const auto& [file, header] : selection.new_headers) {
    const Item& item = selection.layout.items()[selection.layout.item_of_file(file)];
    for (std::uint64_t block = item.first_block; block < item.first_block + item.block_count; ++block) {
      const BlockPlace place = selection.layout.place_of(block);
      staged.write(block, ByteView(header).subspan(place.item_offset, place.size));
    }
  }
}

Path fill_staging(const ChainView& view, Serial target, const StepContents& contents,
                  const Selection& selection, StagedCheckpoint& staged, const RestoreOptions& options,
                  Workers& workers) {
  const auto write = [&](const Block& block) {
    staged.write(base_block_of(selection.spans, block.number).value(), block.bytes);
  };
  RebuildRequest request{target, &contents, selection.items, {"restoring", options.verification, write}};
  std::optional<CandidateBase> base;
  if (options.base)
    request.waypoint = base.emplace(*options.base, contents, workers).choose_waypoint(view, target);
  // What an earlier try or an earlier run wrote need not be downloaded again.
  MappedSource written(staged, selection.spans);
  LocalBlocks written_blocks;
  request.find_local_blocks = [&](bool) {
    std::vector<const LocalBlocks*> local;
    if (base) local.push_back(&base->blocks());
    if (staged.has_content()) {
      written_blocks = scan_blocks(*contents.layout, selection.spans, written, workers);
      local.push_back(&written_blocks);
    }
    return local;
  };
  try {
    return rebuild_step(view, std::move(request), workers);
  } catch (const Error& error) {
    const bool interrupted =
        error.error_class() == ErrorClass::unavailable || error.error_class() == ErrorClass::cancelled;
    if (interrupted && staged.has_content()) {
      staged.keep();
      notify(workers.runtime(),
             fmt::format("the same command will resume from {}; remove that if you give up",
                         quote(staged.path().native())));
    }
    throw;
  }
}

Restored restore_from(const ChainView& view, const StepRecord& record, const fs::path& out,
                      const RestoreOptions& options, Workers& workers) {
  const StepContents contents = fetch_contents(view.repository(), view.identity().run, record);
  const Layout& layout = *contents.layout;
  const ItemSet kept = kept_items(layout, record);
  const Selection selection = select_part(layout, record, options);
  GlobUse exclude("the exclusion", options.exclude);
  for (const FileEntry& file : layout.files()) exclude.note(file.path);
  exclude.report(workers.runtime());

  StagedCheckpoint staged(out, selection.layout, StagedCheckpoint::Shape::directory);
  const Path path = fill_staging(view, record.serial, contents, selection, staged, options, workers);
  write_new_headers(selection, staged);
  staged.commit();

  Restored restored{record.step,
                    record.manifest.sha256,
                    contents.manifest.digests,
                    selection.layout.total_size(),
                    selection.layout.files().size(),
                    path.hops.size() - 1};
  for (std::size_t file = 0; file < layout.files().size(); ++file) {
    if (!kept[layout.item_of_file(file)]) restored.pruned_files.push_back(layout.files()[file].path);
  }
  return restored;
}

}  // namespace

Restored restore(Store& store, const fs::path& out, const RestoreOptions& options, const Runtime& runtime) {
  const Repository repository(store, runtime);
  StagedCheckpoint::check_destination(out, StagedCheckpoint::Shape::directory);
  Workers workers(runtime);
  Restored restored;
  ChainReader(repository, {options.trust, runtime.on_notice})
      .with_step(options.step, [&](const ChainView& view, const StepRecord& record) {
        restored = restore_from(view, record, out, options, workers);
      });
  return restored;
}

}  // namespace pulsepack
