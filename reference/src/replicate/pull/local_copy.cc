#include "replicate/pull/local_copy.h"

#include "base/fail.h"
#include "base/text.h"
#include "replicate/pull/redo.h"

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

}  // namespace

LocalCopy::LocalCopy(std::shared_ptr<Store> store, const fs::path& directory, PullerOptions options,
                     Runtime runtime)
    : store_(std::move(store)),
      directory_(resolve_pulled_directory(directory)),
      options_(std::move(options)),
      runtime_(std::move(runtime)) {
  if (options_.base && !status_of(*options_.base))
    fail(ErrorClass::not_found, "there is no checkpoint at {}", quote(options_.base->native()));
  if (status_of(state_folder_of(directory_))) claim();
}

const PullFolder& LocalCopy::claim() {
  if (!folder_) folder_.emplace(directory_);
  if (may_be_stale_) {
    recover();
    load_held();
    may_be_stale_ = false;
  }
  return *folder_;
}

void LocalCopy::recover() {
  const PullFolder& folder = folder_.value();
  if (!folder.is_torn()) return;
  const File lock = folder.lock_for_commit(runtime_);
  try {
    const HeldRecord held = redo_journal(folder, workers_);
    notify(runtime_, fmt::format("finished the commit of step {}, which was cut off", number_of(held.step)));
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::corrupt) throw;
    notify(runtime_, fmt::format("cannot finish the commit that was cut off: {}; rebuilding from the store",
                                 error.what()));
  }
}

void LocalCopy::load_held() {
  holding_ = {};
  try {
    holding_.record = folder_.value().load_held();
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::corrupt) throw;
    notify(runtime_, fmt::format("{}; adopting what matches in the directory", error.what()));
  }
}

void LocalCopy::load_held_contents() {
  if (!holding_.record || holding_.contents) return;
  const HeldRecord& held = *holding_.record;
  try {
    holding_.contents =
        folder_.value().contents(*store_, held.run, {held.serial, held.step, held.manifest}, nullptr);
  } catch (const Error& error) {
    // Without its manifest the held step cannot be built on, but its files can still be adopted.
    if (error.object().empty() || error.error_class() == ErrorClass::unavailable) throw;
  }
}

const HeldRecord* LocalCopy::held() const {
  return folder_ && holding_.record && !may_be_stale_ && !folder_->is_torn() ? &*holding_.record : nullptr;
}

// True if there is a new view.
bool LocalCopy::refresh_chain(const StepSelector& step) {
  std::optional<ChainView> view = chain_.fetch();
  if (!view) return false;
  if (!folder_) view->select(step);  // a mistyped command should leave no directory behind
  return chain_.accept(std::move(*view), claim());
}

std::shared_ptr<const Update> LocalCopy::prepare(const StepSelector& step) {
  constexpr int kMostReloads = 16;
  pending_.reset();
  if (folder_) claim();
  refresh_chain(step);
  for (int reloads = 0;; ++reloads) {
    const std::optional<ChainView>& view = chain_.view();
    if (!view) return nullptr;
    try {
      pending_ = prepare_from(*view, view->select(step));
      return pending_;
    } catch (const Error& error) {
      if (!may_be_pruned(error) || reloads == kMostReloads || !refresh_chain(step)) throw;
    }
  }
}

std::shared_ptr<const Update> LocalCopy::prepare_from(const ChainView& view, const StepRecord& record) {
  if (const HeldRecord* now = held(); now != nullptr && now->manifest.sha256 == record.manifest.sha256 &&
                                      verified_ == stamp_files(directory_, now->files)) {
    return nullptr;
  }
  const UpdateContext context{folder_.value(), options_, workers_};
  load_held_contents();
  StepContents contents = context.folder.contents(*store_, view.identity().run, record,
                                                  holding_.contents ? &*holding_.contents : nullptr);
  auto update = std::make_shared<Update>(plan_update(context, holding_, record, std::move(contents)));
  fill_update(context, view, *update);
  if (update->summary.changed) return update;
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
  const File lock = folder.lock_for_commit(runtime_);
  const std::shared_ptr<const Update> keep_alive = std::move(pending_);
  const FileStamps stamps = stamp_files(directory_, update.plan.next.files);
  for (std::size_t i = 0; i < stamps.size(); ++i) {
    const OwnedFile& file = update.plan.next.files[i];
    if (stamps[i] == update.stamps[i] || file.is_directory) continue;
    fail(ErrorClass::wrong_base, "{} changed while step {} was being prepared; pull again",
         quote((directory_ / file.path).native()), number_of(update.plan.next.step));
  }
  may_be_stale_ = true;
  verified_.reset();
  begin_commit(folder, update.plan);
  holding_ = {redo_journal(folder, workers_), update.contents};
  may_be_stale_ = false;
  verified_ = stamp_files(directory_, update.plan.next.files);
  folder.keep_only_objects_of(update.contents);
}

bool LocalCopy::is_intact() {
  const std::vector<OwnedFile>& files = holding_.record.value().files;
  const FileStamps stamps = stamp_files(directory_, files);
  if (stamps != verified_ && stamps != refuted_) {
    load_held_contents();
    (are_as_pulled({folder_.value(), options_, workers_}, holding_, files) ? verified_ : refuted_) = stamps;
  }
  return stamps == verified_;
}

void LocalCopy::mark_announced() {
  HeldRecord& held = holding_.record.value();
  held.announced = true;
  folder_.value().save(held);
}

}  // namespace pulsepack
