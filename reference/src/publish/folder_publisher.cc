#include "publish/folder_publisher.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "pulsepack/advice.h"
#include "trainers/commit_markers.h"

namespace pulsepack {
namespace {

// If a checkpoint included its own store, each step would hold all the steps before it.
void check_store_is_left_out(const Repository& repository, const fs::path& checkpoint, const Layout& layout) {
  const std::optional<fs::path> root = repository.capabilities().directory;
  if (!root) return;
  std::error_code ignored;
  const fs::path inside = fs::relative(*root, checkpoint, ignored);
  if (!inside.empty() && layout.find_file((inside / kChainKey).lexically_normal().native())) {
    fail(ErrorClass::usage, {Advice::exclude},
         "the checkpoint {} holds the store itself, which belongs outside it", quote(checkpoint.string()));
  }
}

}  // namespace

FolderPublisher::FolderPublisher(std::shared_ptr<Store> store, PublisherOptions options, Runtime runtime)
    : steps_(std::move(store), std::move(options), std::move(runtime)),
      names_(steps_.options().step_pattern),
      input_use_(steps_.given_options().input) {}

std::unique_ptr<LocalCheckpoint> FolderPublisher::open(const TrainerSave& save) {
  const SavePlace& place = save.place();
  auto local = std::make_unique<LocalCheckpoint>(place.path, input(), place.only);
  if (!TrainerSave(place, local->entries()).is_same_but_for_logs(save)) fail_changed(place.path, "changed");
  input_use_.note(*local);
  return local;
}

Published FolderPublisher::publish(const SavePlace& place, LocalCheckpoint& target,
                                   const StepOptions& options, const FromFolder& from) {
  check_store_is_left_out(steps_.repository(), place.path, target.layout());
  find_waivers(place, target);
  find_container_segments(target);
  report_remembered_exclusions(target);
  bool used_base = false;
  const auto open_base = [&](const StepContents& parent) -> std::shared_ptr<Checkpoint> {
    used_base = true;
    // The last step is gone from the disk if the trainer has saved over it, or `keep_sources` has deleted it.
    const bool has_last = last_ && last_->second == parent.ref.sha256 && last_->first != place &&
                          (!steps_.options().keep_sources || status_of(last_->first.parts().front()));
    if (!options.base && !has_last) return nullptr;
    return std::make_shared<LocalCheckpoint>(options.base ? *options.base : last_->first.path,
                                             parent.layout->files());
  };
  const Published published = steps_.publish(target, options, {open_base, options.base.has_value()}, from);
  if (options.base && !used_base && published.anchor_size && published.borrowed_size == 0)
    notify(runtime(), NoticeKind::unused,
           "the base was not used, because the store has no earlier step to build on");
  remember(place, published);
  return published;
}

void FolderPublisher::report_remembered_exclusions(const LocalCheckpoint& target) {
  for (const std::string& glob : input().exclude) {
    const auto left_out = std::ranges::find_if(target.excluded(), [&](const std::string& path) {
      return path_matches({&glob, 1}, path) && !path_matches(steps_.given_options().input.exclude, path);
    });
    if (left_out == target.excluded().end() || !reported_exclusions_.insert(glob).second) continue;
    notify(runtime(), NoticeKind::left_out,
           fmt::format("{} is left out, because the store remembers the exclusion {}", quote(*left_out),
                       quote(glob)),
           {{Advice::include, quote(glob)}});
  }
}

// An exclusion may be given only to excuse a marker or a shard that this save lacks. If the store remembered
// such an exclusion, every later step would lose the file.
void FolderPublisher::find_waivers(const SavePlace& place, const LocalCheckpoint& target) {
  const auto matches_any = [](const std::string& glob, std::span<const std::string> paths) {
    return std::ranges::any_of(paths, [&](const std::string& path) {
      return path_matches({&glob, 1}, path);
    });
  };
  std::vector<std::string> unmatched = steps_.given_options().input.exclude;
  std::erase_if(unmatched, [&](const std::string& glob) { return matches_any(glob, target.excluded()); });
  if (unmatched.empty()) return;
  std::vector<std::string> excused = target.excused();
  for (const UnfinishedSign& sign : unfinished_signs({place, target.entries()}, true))
    excused.push_back(sign.file);
  for (const std::string& glob : unmatched) {
    if (matches_any(glob, excused)) steps_.treat_as_waiver(glob);
  }
}

void FolderPublisher::find_container_segments(LocalCheckpoint& target) {
  if (steps_.options().containers == Containers::off) return;
  target.cut_as(target.files_with_segments(input().opaque));
}

}  // namespace pulsepack
