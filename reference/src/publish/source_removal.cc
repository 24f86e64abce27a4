#include "publish/source_removal.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "chain/rebuild.h"
#include "checkpoint/local_checkpoint.h"
#include "pipeline/origin_blocks.h"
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

bool starts_with(std::span<const Hop> path, std::span<const Hop> start) {
  return path.size() >= start.size() &&
         std::ranges::equal(path.first(start.size()), start, {}, &Hop::root, &Hop::root);
}

// A checkpoint on the disk beside its step in the store.
class SourceCheck {
 public:
  SourceCheck(const StoredSource& source, const std::map<std::string, FileStatus>& on_disk,
              const ChainView& view, Workers& workers, const SourceCheck* earlier = nullptr)
      : view_(view),
        workers_(workers),
        record_(live_record(view, source)),
        contents_(fetch_contents(view.repository(), view.identity().run, record_,
                                 earlier != nullptr ? &earlier->contents_ : nullptr)),
        layout_(*contents_.layout),
        local_(source.place.path, files_among(on_disk)),
        local_items_(local_items_of(layout_, local_.layout())) {}

  // Whether both sides have all the step's blocks.
  bool is_complete() const {
    return record_.dropped_files.empty() && local_.layout().block_count() == layout_.block_count();
  }

  // The path that a restore would take.
  std::vector<Hop> cheapest_path() const { return plan_path(view_, {record_.serial}).value_or(Path{}).hops; }

  // Compares the files with the manifest alone: all of them, or those that the step has lost.
  void compare_hashes(bool of_all) {
    if (!of_all && record_.dropped_files.empty()) return;
    const ItemSet kept = kept_items(layout_, record_);
    const std::vector<ItemDigest> hashes = hash_items(local_, contents_.scheme(), workers_);
    for (std::size_t item = 0; item < kept.size(); ++item) {
      if (local_items_[item] && (of_all || !kept[item]) &&
          hashes[*local_items_[item]].hash != contents_.items[item].hash)
        fail_differs(item);
    }
  }

  // Compares the files that the step still has with the store's. The path may start at `base`.
  Path compare_bytes(SourceCheck* base = nullptr) {
    ItemSet wanted = kept_items(layout_, record_);
    std::vector<std::uint8_t> differs(layout_.block_count());
    for (std::size_t item = 0; item < wanted.size(); ++item) {
      wanted[item] = wanted[item] && local_items_[item];
      if (wanted[item])
        std::fill_n(differs.data() + layout_.items()[item].first_block, layout_.items()[item].block_count, 1);
    }
    std::vector<Bytes> scratch(workers_.pool().size());
    const auto compare = [&](const Block& block) {
      const std::uint64_t own_block =
          block.number - layout_.items()[block.place.item].first_block +
          local_.layout().items()[local_items_[block.place.item].value()].first_block;
      const ByteView own = local_.read(own_block, Workers::grown(scratch[block.worker], block.place.size));
      differs[block.number] = std::ranges::equal(own, block.bytes) ? 0 : 1;
    };
    RebuildRequest request{
        record_.serial, &contents_, wanted, {"reading back", Verification::digest, compare}};
    if (base != nullptr) request.current = {base->record_.serial, &base->local_};
    Path path = rebuild_step(view_, std::move(request), workers_);
    if (const auto wrong = std::ranges::find(differs, 1); wrong != differs.end())
      fail_differs(layout_.place_of(wrong - differs.begin()).item);
    return path;
  }

 private:
  static StepRecord live_record(const ChainView& view, const StoredSource& source) {
    // A search by the manifest would go through all the later steps.
    std::optional<StepRecord> live = view.find_live(source.step);
    if (live && live->manifest.sha256 == source.manifest) return std::move(*live);
    StepRecord record = view.select({.manifest = source.manifest});
    if (record.abandoned) fail(ErrorClass::pruned, "a rewind has abandoned its step");
    return record;
  }

  std::vector<FileEntry> files_among(const std::map<std::string, FileStatus>& on_disk) const {
    std::vector<FileEntry> files;
    for (const auto& [path, status] : on_disk) {
      const std::optional<std::uint32_t> file = layout_.find_file(path);
      if (!file) fail(ErrorClass::mismatch, "the step lacks {}", quote(path));
      files.push_back(layout_.files()[*file]);
    }
    return files;
  }

  [[noreturn]] void fail_differs(std::size_t item) const {
    fail(ErrorClass::mismatch, "{} differs from the store's", layout_.describe(item));
  }

  const ChainView& view_;
  Workers& workers_;
  const StepRecord record_;
  const StepContents contents_;
  const Layout& layout_;
  LocalCheckpoint local_;
  const std::vector<std::optional<std::size_t>> local_items_;
};

// `base` has just been found to be what `base_path` gives. So only the rest of a path that starts so needs to
// be fetched. Empty if the path is another, or if anything is wrong, which the checkpoint's own turn will
// report.
std::optional<SourceRemover::ReadBack> read_back_ahead(const StoredSource& source, SourceCheck& base,
                                                       std::vector<Hop> base_path, const ChainView& view,
                                                       Workers& workers) {
  try {
    std::map<std::string, FileStatus> on_disk = files_to_remove(source.place);
    SourceCheck check(source, on_disk, view, workers, &base);
    if (!check.is_complete() || !starts_with(check.cheapest_path(), base_path)) return std::nullopt;
    const Path rest = check.compare_bytes(&base);
    if (rest.starts_with_anchor()) base_path.clear();
    base_path.insert(base_path.end(), rest.hops.begin(), rest.hops.end());
    return SourceRemover::ReadBack{source, std::move(on_disk), std::move(base_path)};
  } catch (const Error&) {
    throw_if_cancelled(workers.runtime());
    return std::nullopt;
  }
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

void SourceRemover::remove(const StoredSource& source, const std::optional<StoredSource>& next,
                           const std::function<std::optional<std::string>()>& needed_because) {
  const SavePlace& place = source.place;
  const std::optional<ReadBack> earlier = std::exchange(ahead_, std::nullopt);
  const std::vector<fs::path> parts = place.parts();
  // The trainer may have deleted it already.
  if (!status_of(parts.front())) return;
  if (std::ranges::any_of(parts, is_link, normal_path)) fail(ErrorClass::usage, "it is a symbolic link");
  const std::map<std::string, FileStatus> on_disk = files_to_remove(place);
  chain_.with_chain([&](const ChainView& view) {
    SourceCheck check(source, on_disk, view, workers_);
    const bool was_read_back =
        earlier && earlier->source == source && earlier->files == on_disk &&
        std::ranges::equal(check.cheapest_path(), earlier->path, {}, &Hop::root, &Hop::root);
    // A file can change and keep its size and time.
    check.compare_hashes(was_read_back);
    std::vector<Hop> path = was_read_back ? earlier->path : check.compare_bytes().hops;
    // Its borrowed blocks may have come from this disk.
    if (const auto loan =
            view.chain().origin ? view.repository().fetch_edge(path.front()).loan : std::nullopt)
      check_origin_will_stay(view.repository(), *loan, workers_.runtime());
    if (next && check.is_complete()) ahead_ = read_back_ahead(*next, check, std::move(path), view, workers_);
  });
  if (const std::optional<Doubt> open = find_open_file(TrainerSave::scan(place, {.follow_links = true})))
    fail(ErrorClass::busy, "{}", open->reason);
  if (const std::optional<std::string> reason = needed_because()) fail(ErrorClass::busy, "{}", *reason);
  if (files_to_remove(place) != on_disk)
    fail(ErrorClass::bad_checkpoint, "it changed while it was read back");
  for (const fs::path& part : parts) {
    remove_part(part);
    notify(workers_.runtime(), NoticeKind::deleted,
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
