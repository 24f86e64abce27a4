#include <algorithm>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/text.h"
#include "chain/candidate_base.h"
#include "chain/rebuild.h"
#include "checkpoint/file_names.h"
#include "pull/obstacles.h"
#include "pull/update_writer.h"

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
    if (adopted_) local.push_back(&adopted_->blocks());
    if (!adopted_ || has_broken_shard(adopted_->layout())) local.push_back(&present_blocks());
    if (context_.options.base) local.push_back(&base().blocks());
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
