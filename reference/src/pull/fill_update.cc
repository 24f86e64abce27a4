#include <algorithm>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/text.h"
#include "chain/candidate_base.h"
#include "chain/rebuild.h"
#include "checkpoint/file_names.h"
#include "pull/obstacles.h"
#include "pull/update.h"

namespace pulsepack {
namespace {

// A safetensors file that does not parse can be matched only by offset, and not by tensor name.
bool has_broken_shard(const Layout& layout) {
  return std::ranges::any_of(layout.files(), [](const FileEntry& file) {
    return file.kind == FileKind::opaque && is_safetensors_name(file.path);
  });
}

// The local bytes that may save a download. Each kind is read only once it is needed.
class LocalCandidates {
 public:
  LocalCandidates(const UpdateContext& context, const Update& update)
      : context_(context),
        update_(update),
        present_(update.before.contents ? *update.before.contents->layout : update.layout(),
                 context.folder.directory()),
        staged_(update.layout(),
                [&context](const std::string& path) { return context.folder.staged(path); }) {}

  Checkpoint& present() { return present_; }

  // For a directory that holds no step of this chain.
  std::optional<Serial> choose_waypoint(const ChainView& view, Serial target) {
    try {
      adopted_.emplace(context_.folder.directory(), update_.contents, context_.workers);
    } catch (const Error& error) {
      // It is empty, or no valid checkpoint. Its files are still compared block by block.
      if (!can_replace(Supplier::local_base, error)) throw;
    }
    const std::optional<Serial> best = adopted_ ? adopted_->choose_waypoint(view, target) : std::nullopt;
    return best || !context_.options.base ? best : base().choose_waypoint(view, target);
  }

  std::vector<const LocalBlocks*> scan(bool from_current, const ItemSet& staged_items) {
    const Layout& layout = update_.layout();
    std::vector<const LocalBlocks*> local;
    if (const Spans spans = identity_spans(layout, staged_items); !spans.empty()) {
      staged_blocks_ = scan_blocks(layout, spans, staged_, context_.workers);
      local.push_back(&staged_blocks_);
    }
    if (from_current) return local;
    if (adopted_) adopted_->add_blocks_to(local);
    if (!adopted_ || has_broken_shard(adopted_->layout())) local.push_back(&present_blocks());
    if (context_.options.base) base().add_blocks_to(local);
    return local;
  }

 private:
  const CandidateBase& base() {
    if (!base_) base_.emplace(context_.options.base.value(), update_.contents, context_.workers);
    return *base_;
  }

  const LocalBlocks& present_blocks() {
    if (present_blocks_.source == nullptr) {
      const Layout& old = present_.layout();
      std::vector<bool> exists;
      for (const FileEntry& file : old.files())
        exists.push_back(status_of(context_.folder.directory() / file.path).has_value());
      ItemSet usable;
      for (const Item& item : old.items()) usable.push_back(exists[item.file]);
      spans_ = match_blocks(old, usable, update_.layout());
      present_blocks_ = scan_blocks(update_.layout(), spans_, mapped_, context_.workers);
    }
    return present_blocks_;
  }

  const UpdateContext& context_;
  const Update& update_;
  FilesOnDisk present_;
  FilesOnDisk staged_;
  Spans spans_;
  MappedSource mapped_{present_, spans_};
  LocalBlocks present_blocks_;
  LocalBlocks staged_blocks_;
  std::optional<CandidateBase> adopted_;
  std::optional<CandidateBase> base_;
};

// Turns the blocks of the new step into staged files and patches.
class UpdateWriter {
 public:
  // Takes over the staged files that an earlier run left, and removes those that this update does not need.
  UpdateWriter(const UpdateContext& context, Update& update)
      : context_(context),
        update_(update),
        in_place_(update.layout(), context.folder.directory()),
        staged_([this](std::uint32_t file) {
          return File::open_for_update(context_.folder.staged(update_.plan.next.files[file].path));
        }),
        has_content_(update.layout().files().size()) {
    const Layout& layout = update_.layout();
    std::vector<std::uint32_t> files;
    std::set<fs::path> usable;
    for (std::uint32_t file = 0; file < layout.files().size(); ++file) {
      if (!update_.items[layout.item_of_file(file)] || update_.action_of(file) != FileAction::replace ||
          layout.files()[file].kind == FileKind::empty_directory) {
        continue;
      }
      files.push_back(file);
      const fs::path path = context_.folder.staged(layout.files()[file].path);
      has_content_[file] =
          type_at(path) == fs::file_type::regular && status_of(path).value_or(FileStatus{}).links == 1;
      if (has_content_[file]) usable.insert(path);
    }
    remove_entries_except(context_.folder.staging(), usable);
    for (const std::uint32_t file : files)
      staged_.get(update_.owned_index[file])->resize(layout.file_size(file));
  }

  // Forgets the patches of an earlier path, after a fallback.
  void restart() {
    update_.journal = std::make_unique<JournalWriter>(context_.folder.prepared_journal(), update_.layout(),
                                                      update_.owned_index);
    update_.changes = std::make_unique<ChangeSet>(update_.layout(), *update_.journal);
  }

  // The callbacks refer to this object.
  BlockPass pass() {
    const auto is_staged = [this](const Block& block) {
      return update_.action_of(block.place.file) == FileAction::replace;
    };
    const auto process = [=, this](const Block& block) {
      // The comparison is with what the file holds now, so it repairs damage too.
      if (!is_staged(block)) return update_.changes->record(block, in_place_, true);
      const std::shared_ptr<const File> staged = staged_.get(update_.owned_index[block.place.file]);
      staged->write_at(block.place.file_offset, block.bytes);
      staged->start_writeback(block.place.file_offset, block.place.size);
    };
    const auto finish = [=, this](const Block& block) {
      if (is_staged(block)) has_content_[block.place.file] = true;
    };
    return {"pulling", context_.options.verification, process, finish};
  }

  // The items whose staged files may hold anything but zeros.
  ItemSet staged_items() const {
    ItemSet items;
    for (const Item& item : update_.layout().items()) items.push_back(has_content_[item.file]);
    return items;
  }

  // Makes all that was written durable.
  void finish() {
    for (std::uint32_t i = 0; i < update_.plan.actions.size(); ++i) {
      if (update_.plan.actions[i] == FileAction::replace && !update_.plan.next.files[i].is_directory)
        staged_.get(i)->sync();
    }
    sync_directory(context_.folder.staging());
    update_.journal->finish(update_.plan);
  }

 private:
  const UpdateContext& context_;
  Update& update_;
  FilesOnDisk in_place_;
  FileSet staged_;
  std::vector<bool> has_content_;  // for each file of the layout
};

std::optional<StepRecord> record_of(const ChainView& view, const CurrentState& current) {
  if (!current.record || !current.contents) return std::nullopt;
  return view.find_again(current.record->serial, current.record->manifest.sha256);
}

// After the first pull, a file that `pull` did not create belongs to the user. It is never overwritten with
// other bytes.
void refuse_to_overwrite(const PullFolder& folder, const Update& update) {
  if (!update.before.record || folder.is_torn()) return;
  for (std::size_t i = 0; i < update.plan.actions.size(); ++i) {
    const std::string& path = update.plan.next.files[i].path;
    const OwnedFile* owned = find_owned(update.before.record->files, path);
    if (update.plan.actions[i] == FileAction::keep || (owned != nullptr && !owned->is_directory) ||
        !has_real_parents(folder.directory(), path)) {
      continue;
    }
    const fs::file_type type = type_at(folder.directory() / path);
    if (type != fs::file_type::not_found && type != fs::file_type::directory)
      fail_obstacle(folder.directory() / path, path, update.plan.next.step);
  }
}

// Warns of safetensors files that are not the step's, because a loader that globs for shards would load them.
void warn_of_other_weights(const UpdateContext& context, const Update& update) {
  for (const fs::path& entry : entries_of(context.folder.directory())) {
    const std::string name = entry.filename();
    if (is_safetensors_name(name) && !update.layout().find_file(name)) {
      notify(context.workers.runtime(), NoticeKind::left_behind,
             fmt::format("{} is no part of the step and was there before, so it stays; remove it if it is an "
                         "old shard",
                         quote(entry.native())));
    }
  }
}

bool changes_anything(const PullFolder& folder, const Update& update) {
  std::optional<CurrentRecord> current = update.before.record;
  if (current) current->announced = false;
  return current != update.plan.next || folder.is_torn() ||
         std::ranges::any_of(update.plan.actions,
                             [](FileAction action) { return action != FileAction::keep; });
}

}  // namespace

void fill_update(const UpdateContext& context, const ChainView& view, Update& update) {
  refuse_to_overwrite(context.folder, update);
  UpdateWriter writer(context, update);
  LocalCandidates candidates(context, update);
  RebuildRequest request{update.plan.next.serial, &update.contents, update.items, writer.pass()};
  if (const std::optional<StepRecord> current = record_of(view, update.before)) {
    request.current = {current->serial, &candidates.present()};
  } else {
    request.waypoint = candidates.choose_waypoint(view, request.target);
  }
  request.before_try = [&] { writer.restart(); };
  request.find_local_blocks = [&](bool from_current) {
    return candidates.scan(from_current, writer.staged_items());
  };
  request.way_back_in = context.folder.directory();
  const Path path = rebuild_step(view, std::move(request), context.workers);
  update.journal->add_patches_to(update.plan);
  update.summary.from_anchor = path.starts_with_anchor();
  update.summary.deltas = path.hops.size() - (path.starts_with_anchor() ? 1 : 0);
  update.summary.changed = changes_anything(context.folder, update);
  if (!update.summary.changed) return;
  refuse_to_overwrite(context.folder, update);
  if (!update.before.record) warn_of_other_weights(context, update);
  writer.finish();
}

}  // namespace pulsepack
