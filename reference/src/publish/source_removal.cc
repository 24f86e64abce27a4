#include "publish/source_removal.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "chain/rebuild.h"
#include "checkpoint/local_checkpoint.h"

namespace pulsepack {
namespace {

void check_nothing_else_is_there(const fs::path& checkpoint, const Layout& layout) {
  if (!fs::is_directory(checkpoint)) return;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(checkpoint)) {
    const std::string path = entry.path().lexically_relative(checkpoint);
    if (!entry.is_directory() && !layout.find_file(path))
      fail(ErrorClass::mismatch, "the step lacks {}", quote(path));
  }
}

void check_read_back(const fs::path& checkpoint, const ChainView& view, const Digest& manifest,
                     Workers& workers) {
  const StepRecord record = view.select({.manifest = manifest});
  const StepContents contents = fetch_contents(view.store(), view.identity().run, record);
  const Layout& layout = *contents.layout;
  if (record.abandoned) fail(ErrorClass::pruned, "a rewind has abandoned its step");
  if (!record.dropped_files.empty())
    fail(ErrorClass::pruned, "the store has pruned {}", describe_dropped_files(layout, record));
  LocalCheckpoint local(checkpoint, layout.files());
  if (local.layout().tensors() != layout.tensors())
    fail(ErrorClass::mismatch, "it has other tensors than its step");
  std::vector<Bytes> scratch(workers.pool().size());
  std::vector<std::uint8_t> differs(layout.block_count(), 1);
  const auto compare = [&](const Block& block) {
    const ByteView own = local.read(block.number, Workers::grown(scratch[block.worker], block.place.size));
    differs[block.number] = std::ranges::equal(own, block.bytes) ? 0 : 1;
  };
  rebuild_step(view,
               {record.serial, &contents, all_items(layout), {"reading back", Verification::digest, compare}},
               workers);
  if (const auto wrong = std::ranges::find(differs, 1); wrong != differs.end())
    fail(ErrorClass::mismatch, "{} differs from the store's",
         layout.describe(layout.place_of(wrong - differs.begin()).item));
  check_nothing_else_is_there(checkpoint, layout);
  local.check_unchanged();
}

}  // namespace

void remove_source(const fs::path& checkpoint, const Digest& manifest, ChainReader& chain, Workers& workers) {
  const Runtime& runtime = workers.runtime();
  // The trainer may have a limit of its own.
  if (!status_of(checkpoint)) return;
  try {
    const fs::path named = checkpoint.has_filename() ? checkpoint : checkpoint.parent_path();
    if (fs::is_symlink(named)) fail(ErrorClass::usage, "it is a symbolic link");
    chain.with_chain([&](const ChainView& view) { check_read_back(checkpoint, view, manifest, workers); });
    // If this is cut off, what is left must not look like a checkpoint.
    const fs::path real = fs::canonical(checkpoint);
    const fs::path doomed = real.parent_path() / ("." + real.filename().native() + ".removed");
    fs::rename(real, doomed);
    fs::remove_all(doomed);
    notify(runtime,
           fmt::format("removed {}, which the store has given back whole", quote(checkpoint.native())));
  } catch (const std::runtime_error& error) {
    throw_if_cancelled(runtime);
    notify(runtime, fmt::format("{} stays on the disk: {}", quote(checkpoint.native()), error.what()));
  }
}

}  // namespace pulsepack
