#include "publish/source_removal.h"

#include <unistd.h>

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "chain/rebuild.h"
#include "checkpoint/local_checkpoint.h"
#include "trainers/save_doubts.h"
#include "trainers/step_name.h"

namespace pulsepack {
namespace {

constexpr std::string_view kRemovedSuffix = ".removed";

// Every file that a removal would take, by its path in the step. Unlike a scan, it leaves nothing out.
std::map<std::string, FileStatus> files_to_remove(const SavePlace& place) {
  std::map<std::string, FileStatus> files;
  const auto add = [&](const fs::path& name, const fs::path& location) {
    FileStatus& status = files[name] = status_of(location).value_or(FileStatus{});
    status.links = 0;
  };
  for (const fs::path& part : place.parts()) {
    if (!is_folder(part)) {
      add(part.filename(), part);
      continue;
    }
    std::error_code error;
    for (fs::recursive_directory_iterator entry(part, error); !error && entry != fs::end(entry);
         entry.increment(error)) {
      if (std::error_code ignored; !entry->is_directory(ignored))
        add(entry->path().lexically_relative(place.path), entry->path());
    }
    if (error) fail(ErrorClass::io, "cannot list {}: {}", quote(part.native()), error.message());
  }
  return files;
}

// For each item of `stored`, its number in `local`, which has the same files except those that were deleted.
std::vector<std::optional<std::size_t>> local_items_of(const Layout& stored, const Layout& local) {
  std::vector<std::optional<std::size_t>> items(stored.items().size());
  std::size_t next = 0;
  for (std::size_t item = 0; item < items.size(); ++item) {
    if (!local.find_file(stored.files()[stored.items()[item].file].path)) continue;
    if (next == local.items().size() || local.items()[next].size != stored.items()[item].size ||
        local.items()[next].file_offset != stored.items()[item].file_offset)
      fail(ErrorClass::mismatch, "it has other tensors than its step");
    items[item] = next++;
  }
  if (next != local.items().size()) fail(ErrorClass::mismatch, "it has other tensors than its step");
  return items;
}

void check_read_back(const SavePlace& place, const std::map<std::string, FileStatus>& on_disk,
                     const ChainView& view, const Digest& manifest, Workers& workers) {
  const StepRecord record = view.select({.manifest = manifest});
  if (record.abandoned) fail(ErrorClass::pruned, "a rewind has abandoned its step");
  const StepContents contents = fetch_contents(view.repository(), view.identity().run, record);
  const Layout& layout = *contents.layout;
  std::vector<FileEntry> files;
  for (const auto& [path, status] : on_disk) {
    const std::optional<std::uint32_t> file = layout.find_file(path);
    if (!file) fail(ErrorClass::mismatch, "the step lacks {}", quote(path));
    files.push_back(layout.files()[*file]);
  }
  LocalCheckpoint local(place.path, files);
  const std::vector<std::optional<std::size_t>> local_items = local_items_of(layout, local.layout());
  const auto fail_differs = [&](std::size_t item) {
    fail(ErrorClass::mismatch, "{} differs from the store's", layout.describe(item));
  };

  ItemSet wanted = kept_items(layout, record);
  const std::vector<ItemDigest> hashes = record.dropped_files.empty()
                                             ? std::vector<ItemDigest>()
                                             : hash_items(local, contents.scheme(), workers);
  std::vector<std::uint8_t> differs(layout.block_count());
  for (std::size_t item = 0; item < wanted.size(); ++item) {
    if (local_items[item] && !wanted[item] && hashes[*local_items[item]].hash != contents.items[item].hash)
      fail_differs(item);
    wanted[item] = wanted[item] && local_items[item];
    if (wanted[item])
      std::fill_n(differs.data() + layout.items()[item].first_block, layout.items()[item].block_count, 1);
  }
  std::vector<Bytes> scratch(workers.pool().size());
  const auto compare = [&](const Block& block) {
    const std::uint64_t own_block = block.number - layout.items()[block.place.item].first_block +
                                    local.layout().items()[local_items[block.place.item].value()].first_block;
    const ByteView own = local.read(own_block, Workers::grown(scratch[block.worker], block.place.size));
    differs[block.number] = std::ranges::equal(own, block.bytes) ? 0 : 1;
  };
  rebuild_step(view, {record.serial, &contents, wanted, {"reading back", Verification::digest, compare}},
               workers);
  if (const auto wrong = std::ranges::find(differs, 1); wrong != differs.end())
    fail_differs(layout.place_of(wrong - differs.begin()).item);
}

// Renames first, so that a removal that is killed leaves nothing that looks like a checkpoint.
void remove_part(const fs::path& part) {
  std::error_code error;
  const fs::path real = fs::canonical(part, error);
  if (error) fail(ErrorClass::io, "cannot examine {}: {}", quote(part.native()), error.message());
  const fs::path hidden =
      real.parent_path() /
      fmt::format(".{}.{}{}", real.filename().native().substr(0, 200), ::getpid(), kRemovedSuffix);
  rename_path(real, hidden);
  sync_directory(real.parent_path());
  remove_tree(hidden);
}

}  // namespace

void remove_source(const SavePlace& place, const Digest& manifest, ChainReader& chain, Workers& workers,
                   const std::function<std::optional<std::string>()>& needed_because) {
  const std::vector<fs::path> parts = place.parts();
  // The trainer may have deleted it already.
  if (!status_of(parts.front())) return;
  if (std::ranges::any_of(parts, is_link, normal_path)) fail(ErrorClass::usage, "it is a symbolic link");
  const std::map<std::string, FileStatus> on_disk = files_to_remove(place);
  chain.with_chain([&](const ChainView& view) { check_read_back(place, on_disk, view, manifest, workers); });
  if (const std::optional<Doubt> open = find_open_file(TrainerSave::scan(place, {.follow_links = true})))
    fail(ErrorClass::busy, "{}", open->reason);
  if (const std::optional<std::string> reason = needed_because()) fail(ErrorClass::busy, "{}", *reason);
  if (files_to_remove(place) != on_disk)
    fail(ErrorClass::bad_checkpoint, "it changed while it was read back");
  for (const fs::path& part : parts) {
    remove_part(part);
    notify(workers.runtime(), NoticeKind::deleted,
           fmt::format("removed {}, which the store has given back", quote(part.native())));
  }
}

void finish_removals(const fs::path& folder, const Runtime& runtime) {
  for (const fs::path& path : entries_of(folder)) {
    const std::string name = path.filename();
    if (!name.starts_with('.') || !name.ends_with(kRemovedSuffix) || without_digits(name) == name) continue;
    discard(path);
    if (!status_of(path))
      notify(runtime, NoticeKind::deleted,
             fmt::format("removed {}, which an earlier removal had left", quote(path.native())));
  }
}

}  // namespace pulsepack
