#include <algorithm>

#include "base/text.h"
#include "format/tensors_named.h"
#include "pipeline/step_contents.h"
#include "pull/obstacles.h"
#include "pull/update.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

// For each file of the new step, whether a tensor or segment has moved since the current step.
std::vector<bool> rearranged_files(const Update& update) {
  const Layout& layout = update.layout();
  std::vector<bool> rearranged(layout.files().size());
  if (!update.before.contents) return rearranged;
  const Layout& old = *update.before.contents->layout;
  for (std::size_t i = 0; i < layout.tensors().size(); ++i) {
    const Item& item = layout.items()[i];
    const std::optional<std::uint32_t> old_file = old.find_file(layout.files()[item.file].path);
    const std::optional<std::size_t> match = current_counterpart(update, i);
    const Item* was = match ? &old.items()[*match] : nullptr;
    if (old_file && (was == nullptr || was->file != *old_file || was->file_offset != item.file_offset))
      rearranged[item.file] = true;
  }
  const auto place_of = [](const Segment& segment) { return std::pair(segment.offset, segment.size); };
  for (std::size_t i = 0; i < rearranged.size(); ++i) {
    const std::optional<std::uint32_t> old_file = old.find_file(layout.files()[i].path);
    if (old_file && !std::ranges::equal(old.files()[*old_file].segments, layout.files()[i].segments, {},
                                        place_of, place_of))
      rearranged[i] = true;
  }
  return rearranged;
}

// Whether the file can be patched in place. A symbolic link cannot, since its target may change unnoticed.
bool can_stay(const fs::path& directory, const OwnedFile& file) {
  if (!has_real_parents(directory, file.path)) return false;
  const fs::path path = directory / file.path;
  if (file.is_directory) return type_at(path) == fs::file_type::directory;
  return type_at(path) == fs::file_type::regular && status_of(path).value_or(FileStatus{}).size == file.size;
}

void choose_files(const UpdateContext& context, const StepRecord& record, Update& update) {
  const Layout& layout = update.layout();
  const std::optional<CurrentRecord>& current = update.before.record;
  const bool same_step = current && current->manifest.sha256 == record.manifest.sha256;
  const ItemSet kept = kept_items(layout, record);
  const std::vector<bool> rearranged = rearranged_files(update);
  std::vector<bool> chosen(layout.files().size());
  ItemSet lost(kept.size());
  update.owned_index.resize(chosen.size());
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    const FileEntry& entry = layout.files()[i];
    if (path_matches(context.options.exclude, entry.path)) continue;
    const OwnedFile file{entry.path, entry.kind == FileKind::empty_directory, layout.file_size(i)};
    const bool stays = !rearranged[i] && can_stay(context.folder.directory(), file);
    chosen[i] = kept[layout.item_of_file(i)];
    // A file that was pruned after it was pulled may be the last copy, so keep it until the step changes.
    if (!chosen[i] && !(same_step && stays && find_owned(current->files, file.path) != nullptr)) {
      update.plan.next.pruned_files.push_back(file.path);
      lost[layout.item_of_file(i)] = true;
      continue;
    }
    update.owned_index[i] = static_cast<std::uint32_t>(update.plan.actions.size());
    update.plan.next.files.push_back(file);
    update.plan.actions.push_back(stays ? FileAction::keep : FileAction::replace);
  }
  if (!context.options.skip_pruned) require_kept(layout, record, lost, {Advice::skip_pruned});
  for (const Item& item : layout.items()) update.items.push_back(chosen[item.file]);
  for (const FileEntry& file : layout.files()) context.exclude_use.note(file.path);
  context.exclude_use.report(context.workers.runtime());
}

void choose_stale_files(const UpdateContext& context, Update& update) {
  if (!update.before.record) return;
  for (const OwnedFile& file : update.before.record->files) {
    const OwnedFile* next = find_owned(update.plan.next.files, file.path);
    if (next != nullptr && next->is_directory == file.is_directory) continue;
    // Someone who edits a file and then excludes it means to keep it.
    if (path_matches(context.options.exclude, file.path) &&
        !are_as_pulled(context, update.before, {&file, 1}))
      continue;
    update.plan.stale.push_back(file);
  }
}

}  // namespace

bool are_as_pulled(const UpdateContext& context, const CurrentState& current,
                   std::span<const OwnedFile> files) {
  const fs::path& directory = context.folder.directory();
  if (!current.contents ||
      !std::ranges::all_of(files, [&](const OwnedFile& file) { return can_stay(directory, file); })) {
    return false;
  }
  const Layout& layout = *current.contents->layout;
  ItemSet items;
  for (const Item& item : layout.items())
    items.push_back(find_owned(files, layout.files()[item.file].path) != nullptr);
  FilesOnDisk source(layout, directory);
  const Verification verification = context.options.verification;
  const DigestTable found = run_pass({layout, items}, source, context.workers,
                                     {.activity = "checking local files",
                                      .hashing = verification,
                                      .skips_plain_hashes = true,
                                      .scheme = current.contents->scheme()});
  return !first_wrong_item(*current.contents, found, verification);
}

std::optional<std::size_t> current_counterpart(const Update& update, std::size_t tensor) {
  if (!update.before.contents || !update.before.record) return std::nullopt;
  const Layout& layout = update.layout();
  const Layout& old = *update.before.contents->layout;
  const TensorEntry& entry = layout.tensors()[tensor];
  const std::span<const TensorEntry> candidates = tensors_named(old, entry.name);
  const bool is_unique = candidates.size() == 1 && tensors_named(layout, entry.name).size() == 1;
  for (const TensorEntry& candidate : candidates) {
    const std::string& path = old.files()[candidate.file].path;
    if ((is_unique || path == layout.files()[entry.file].path) && candidate.size == entry.size &&
        find_owned(update.before.record->files, path) != nullptr) {
      return &candidate - old.tensors().data();
    }
  }
  return std::nullopt;
}

Update plan_update(const UpdateContext& context, const CurrentState& before, const StepRecord& record,
                   StepContents contents) {
  Update update{before, std::move(contents)};
  const Manifest& manifest = update.contents.manifest;
  update.plan.next = {manifest.run, record.serial, record.step, record.manifest, manifest.digests};
  choose_files(context, record, update);
  choose_stale_files(context, update);
  check_no_obstacles(context.folder.directory(), update.plan);
  update.stamps = stamp_files(context.folder.directory(), update.plan.next.files);
  update.summary.now =
      update.plan.next.summary(checked_digests(update.contents, update.items, context.options.verification));
  if (before.record) update.summary.before = before.summary();
  return update;
}

}  // namespace pulsepack
