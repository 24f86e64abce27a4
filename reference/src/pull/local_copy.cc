#include "pull/local_copy.h"

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/text.h"
#include "pipeline/step_contents.h"
#include "pull/obstacles.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

// Absolute, so that it outlives a change of the working directory.
fs::path resolve_pulled_directory(const fs::path& directory) {
  if (directory.empty()) fail(ErrorClass::usage, "the directory's path is empty");
  if (const auto status = status_of(directory); status && status->is_regular)
    fail(ErrorClass::usage, "{} is a file; name a directory", quote(directory.native()));
  std::error_code error;
  fs::path resolved = fs::absolute(directory, error);
  if (!error) resolved = fs::weakly_canonical(resolved, error);
  if (error) fail(ErrorClass::io, "cannot locate {}: {}", quote(directory.native()), error.message());
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

// Only for a new directory, which cannot have its own copy of a pruned file.
void refuse_pruned_files(const ChainView& view, const StepRecord& record, const PullerOptions& options) {
  if (options.skip_pruned || record.dropped_files.empty()) return;
  const StepContents contents = fetch_contents(view.repository(), view.identity().run, record);
  const Layout& layout = *contents.layout;
  ItemSet wanted(layout.items().size());
  for (std::size_t i = 0; i < layout.files().size(); ++i)
    wanted[layout.item_of_file(i)] = !path_matches(options.exclude, layout.files()[i].path);
  require_kept(layout, record, wanted, {Advice::skip_pruned});
}

}  // namespace

LocalCopy::LocalCopy(std::shared_ptr<Store> store, const fs::path& directory, PullerOptions options,
                     Runtime runtime)
    : repository_(std::move(store), runtime),
      directory_(resolve_pulled_directory(directory)),
      options_(std::move(options)),
      runtime_(std::move(runtime)) {
  if (options_.base && !status_of(*options_.base))
    fail(ErrorClass::not_found, "there is no checkpoint at {}", quote(options_.base->native()));
  if (options_.base) options_.base = fs::absolute(*options_.base);
  if (status_of(state_folder_of(directory_))) claim();
}

const PullFolder& LocalCopy::claim() {
  // The child of a fork() starts afresh, and is refused for as long as its parent keeps the directory.
  if (!folder_ || !folder_->lock().is_held()) {
    may_be_stale_ = true;
    folder_.emplace(directory_);
    if (folder_->lock().is_local()) {
      notify(runtime_, NoticeKind::fallback,
             fmt::format(
                 "{} is on a file system without flock, so commits wait only for readers on this machine",
                 quote(directory_.native())));
    }
  }
  if (may_be_stale_) {
    recover();
    load_current();
    may_be_stale_ = false;
  }
  return *folder_;
}

void LocalCopy::recover() {
  const PullFolder& folder = folder_.value();
  if (!folder.is_torn()) return;
  const FileLock lock = folder.lock_for_commit(runtime_);
  try {
    const CurrentRecord done = redo_journal(folder, workers_);
    notify(runtime_, NoticeKind::resumed,
           fmt::format("finished the commit of step {}, which was cut off", number_of(done.step)));
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::corrupt) throw;
    notify(runtime_, NoticeKind::fallback,
           fmt::format("cannot finish the commit that was cut off: {}; rebuilding from the store",
                       error.what()));
  }
}

void LocalCopy::load_current() {
  current_ = {};
  try {
    current_.record = folder_.value().load_current();
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::corrupt) throw;
    current_.is_record_damaged = true;
    notify(runtime_, NoticeKind::fallback,
           fmt::format("{}; adopting what matches in the directory", error.what()));
  }
}

void LocalCopy::load_current_contents() {
  if (!current_.record || current_.contents) return;
  const CurrentRecord& current = *current_.record;
  try {
    current_.contents = folder_.value().contents(repository_, current.run,
                                                 {current.serial, current.step, current.manifest}, nullptr);
  } catch (const Error& error) {
    fall_back(Supplier::store, error, runtime_, "without that manifest, only the blocks that match are kept");
  }
}

const CurrentRecord* LocalCopy::current() const {
  return folder_ && current_.record && !may_be_stale_ && !folder_->is_torn() ? &*current_.record : nullptr;
}

void LocalCopy::check_adoption(const ChainView& view, const StepRecord& record) {
  const bool was_pulled = current_.record || current_.is_record_damaged || (folder_ && folder_->is_torn());
  if (was_pulled || is_adoption_checked_) return;
  refuse_other_checkpoint(directory_, view, record, options_, workers_);
  is_adoption_checked_ = true;
}

ChainReader::Options LocalCopy::chain_options() {
  const auto load = [this](const ChainView& view) {
    // A mistyped command should leave nothing behind.
    if (!folder_) {
      const StepRecord record = view.select(wanted_);
      refuse_pruned_files(view, record, options_);
      check_adoption(view, record);
    }
    const PullFolder& folder = claim();
    return options_.start_over ? std::nullopt : load_last_seen(folder.directory());
  };
  return {.trust = options_.trust,
          .on_notice = runtime_.on_notice,
          .announces_pinned_key = true,
          .load = load,
          .save = [this](const LastSeenChain& chain) { save_last_seen(claim().directory(), chain); },
          .ways_out = {{Advice::start_over, quote(directory_.native())}}};
}

std::shared_ptr<const Update> LocalCopy::prepare(const StepSelector& step) {
  pending_.reset();
  wanted_ = step;
  is_adoption_checked_ = false;
  if (folder_) claim();
  chain_.with_chain(
      [&](const ChainView& view) {
        found_.reset();
        pending_ = prepare_from(view, found_.emplace(view.select(step)));
      },
      options_.wait_on_older ? OnOlderChain::wait : OnOlderChain::fail);
  return pending_;
}

std::shared_ptr<const Update> LocalCopy::prepare_from(const ChainView& view, const StepRecord& record) {
  if (const CurrentRecord* now = current(); now != nullptr &&
                                            now->manifest.sha256 == record.manifest.sha256 &&
                                            verified_ == stamp_files(directory_, now->files)) {
    return nullptr;
  }
  check_adoption(view, record);
  const UpdateContext context{folder_.value(), options_, workers_, exclude_use_};
  load_current_contents();
  if (const CurrentRecord* now = current(); now != nullptr && current_.contents)
    refuse_replaced_copy(context.folder, *now, *current_.contents, view, options_, workers_);
  StepContents contents = context.folder.contents(repository_, view.identity().run, record,
                                                  current_.contents ? &*current_.contents : nullptr);
  auto update = std::make_shared<Update>(plan_update(context, current_, record, std::move(contents)));
  fill_update(context, view, *update);
  if (update->summary.changed) return update;
  current_.checked = update->summary.now.digests;
  verified_ = update->stamps;
  remove_file(context.folder.prepared_journal());
  context.folder.keep_only_objects_of(update->contents);
  return nullptr;
}

void LocalCopy::check_pending(const Update& update) const {
  if (&update != pending_.get())
    fail(ErrorClass::usage, "this update was committed already, or a later prepare() has replaced it");
}

void LocalCopy::commit(const Update& update) {
  check_pending(update);
  const PullFolder& folder = folder_.value();
  folder.lock().check_held();
  const FileLock lock = folder.lock_for_commit(runtime_);
  const std::shared_ptr<const Update> keep_alive = std::move(pending_);
  const FileStamps stamps = stamp_files(directory_, update.plan.next.files);
  for (std::size_t i = 0; i < stamps.size(); ++i) {
    const OwnedFile& file = update.plan.next.files[i];
    if (stamps[i] == update.stamps[i] || file.is_directory) continue;
    fail(ErrorClass::wrong_base, {Advice::pull_again}, "{} changed while step {} was being prepared",
         quote((directory_ / file.path).native()), number_of(update.plan.next.step));
  }
  may_be_stale_ = true;
  verified_.reset();
  begin_commit(folder, update.plan);
  current_ = {redo_journal(folder, workers_), update.contents, false, update.summary.now.digests};
  may_be_stale_ = false;
  verified_ = stamp_files(directory_, update.plan.next.files);
  folder.keep_only_objects_of(update.contents);
}

bool LocalCopy::is_intact() {
  const std::vector<OwnedFile>& files = current_.record.value().files;
  const FileStamps stamps = stamp_files(directory_, files);
  if (stamps != verified_ && stamps != found_wrong_) {
    load_current_contents();
    (are_as_pulled({folder_.value(), options_, workers_, exclude_use_}, current_, files) ? verified_
                                                                                         : found_wrong_) =
        stamps;
  }
  return stamps == verified_;
}

void LocalCopy::mark_announced() {
  CurrentRecord& current = current_.record.value();
  current.announced = true;
  folder_.value().save(current);
}

}  // namespace pulsepack
