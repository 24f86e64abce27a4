#include "publish/folder_publisher.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "trainers/commit_markers.h"

namespace pulsepack {
namespace {

// Otherwise each step would hold all the steps before it.
void check_store_is_left_out(const Repository& repository, const fs::path& checkpoint, const Layout& layout) {
  const std::optional<fs::path> root = repository.capabilities().directory;
  if (!root) return;
  std::error_code ignored;
  const fs::path inside = fs::relative(*root, checkpoint, ignored);
  if (!inside.empty() && layout.find_file((inside / kChainKey).lexically_normal().native())) {
    fail(ErrorClass::usage,
         "the checkpoint {} holds the store itself; move the store out of it, or --exclude it",
         quote(checkpoint.string()));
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
  cut_containers(target);
  bool used_base = false;
  const auto open_base = [&](const StepContents& parent) -> std::shared_ptr<Checkpoint> {
    used_base = true;
    // A trainer that saves to one place has just overwritten the last step, and `keep_sources` may have
    // deleted it.
    const bool has_last = last_ && last_->second == parent.ref.sha256 && last_->first != place &&
                          (!steps_.options().keep_sources || status_of(last_->first.parts().front()));
    if (!options.base && !has_last) return nullptr;
    return std::make_shared<LocalCheckpoint>(options.base ? *options.base : last_->first.path,
                                             parent.layout->files());
  };
  const Published published = steps_.publish(target, options, {open_base, options.base.has_value()}, from);
  if (options.base && !used_base && published.anchor_size)
    notify(runtime(), "--base was not used, because the store has no earlier step to build on");
  remember(place, published);
  return published;
}

// `--exclude` also excuses a marker or a shard that one save lacks. If the store remembered that, every later
// step would lose the file.
void FolderPublisher::find_waivers(const SavePlace& place, const LocalCheckpoint& target) {
  for (const std::string& glob : steps_.given_options().input.exclude) {
    if (std::ranges::any_of(target.excluded(), [&](const std::string& path) {
          return path_matches({&glob, 1}, path);
        }))
      continue;
    InputOptions without = input();
    std::erase(without.exclude, glob);
    const TrainerSave save(place, target.entries());
    bool is_needed =
        unfinished_because(save, true, without.exclude) != unfinished_because(save, true, input().exclude);
    try {
      const LocalCheckpoint reopened(place.path, without, place.only);
    } catch (const Error&) {
      is_needed = true;
    }
    if (is_needed) steps_.treat_as_waiver(glob);
  }
}

void FolderPublisher::cut_containers(LocalCheckpoint& target) {
  if (steps_.options().containers == Containers::off) return;
  std::vector<FileEntry> files = target.files_with_segments(input().opaque);
  const Layout& layout = target.layout();
  ItemSet containers(layout.items().size());
  for (std::size_t i = 0; i < files.size(); ++i)
    containers[layout.item_of_file(i)] = !files[i].segments.empty();
  if (std::ranges::count(containers, true) == 0) return;
  // The checkpoint digest must not depend on segments, so these files are hashed once without them.
  const std::vector<ItemDigest> plain =
      run_pass({layout, containers}, target, steps_.workers(), {"hashing"}).item_digests(layout);
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (!files[i].segments.empty()) files[i].plain_hash = plain[layout.item_of_file(i)].hash;
  }
  target.cut_as(files);
}

}  // namespace pulsepack
