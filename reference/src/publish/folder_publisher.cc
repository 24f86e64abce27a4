#include "publish/folder_publisher.h"

#include <utility>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "publish/source_removal.h"
#include "store/directory_store.h"

namespace pulsepack {
namespace {

// Otherwise each step would hold all the steps before it.
void check_store_is_left_out(const Store& store, const fs::path& checkpoint, const Layout& layout) {
  const std::optional<fs::path> root = directory_of_store(store);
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
      input_use_(input()) {}

Published FolderPublisher::publish(const fs::path& checkpoint, const StepOptions& options) {
  LocalCheckpoint target(checkpoint, input());
  if (options.step) return publish_opened(checkpoint, target, options);
  const StepName name = names_.read(checkpoint);
  if (name.is_ambiguous) fail(ErrorClass::usage, "{}; pass --step or --step-pattern", name.doubt);
  StepOptions numbered = options;
  numbered.step = name.step;
  if (name.doubt.empty()) return publish_opened(checkpoint, target, numbered);
  if (const std::optional<Published> same = find_unnumbered(target, name, options)) return *same;
  const Published published = publish_opened(checkpoint, target, numbered);
  notify(runtime(), fmt::format("{}, so it became step {}; --step or --step-pattern chooses the number",
                                name.doubt, number_of(published.step)));
  return published;
}

// Running a command twice must not make two steps, and release 0.1.0 took any last number for the step.
std::optional<Published> FolderPublisher::find_unnumbered(LocalCheckpoint& target, const StepName& name,
                                                          const StepOptions& options) {
  const std::optional<ChainView> view = steps_.load_chain();
  if (!view) return std::nullopt;
  LocalStepSource source = steps_.source_of(target);
  for (const Step step : {view->head().step, name.doubted_number.value_or(view->head().step)}) {
    if (const std::optional<StepRecord> record = steps_.find_same(*view, source, step)) {
      input_use_.note(target);
      return steps_.as_already_published(*view, *record, options);
    }
  }
  return std::nullopt;
}

Published FolderPublisher::publish(const TrainerSave& save, const StepOptions& options) {
  LocalCheckpoint target(save.path(), input());
  if (TrainerSave(save.path(), target.entries()).files() != save.files())
    fail_changed(save.path(), "changed");
  return publish_opened(save.path(), target, options);
}

Published FolderPublisher::publish_opened(const fs::path& checkpoint, LocalCheckpoint& target,
                                          const StepOptions& options) {
  check_store_is_left_out(steps_.store(), checkpoint, target.layout());
  if (const auto reason = TrainerSave(checkpoint, target.entries()).unfinished_because(input().exclude))
    fail(ErrorClass::bad_checkpoint, "{} is not completely saved: {}", quote(checkpoint.native()), *reason);
  input_use_.note(target);
  cut_containers(target);
  bool used_base = false;
  const auto open_base = [&](const StepContents& parent) -> std::shared_ptr<Checkpoint> {
    used_base = true;
    // A trainer that saves to one place has just overwritten the last step.
    if (!options.base && (last_manifest_ != parent.ref.sha256 || last_path_ == checkpoint)) return nullptr;
    return std::make_shared<LocalCheckpoint>(options.base.value_or(last_path_), parent.layout->files());
  };
  const Published published = steps_.publish(target, options, {open_base, options.base.has_value()});
  if (options.base && !used_base && published.anchor_size)
    notify(runtime(), "--base was not used, because the store has no earlier step to build on");
  return remember(checkpoint, published);
}

void FolderPublisher::cut_containers(LocalCheckpoint& target) {
  if (steps_.options().containers == Containers::off) return;
  std::vector<FileEntry> files = target.files_with_segments(input().opaque);
  const Layout& layout = target.layout();
  ItemSet containers(layout.items().size());
  std::uint64_t size = 0;
  for (std::size_t i = 0; i < files.size(); ++i) {
    containers[layout.item_of_file(i)] = !files[i].segments.empty();
    for (const Segment& segment : files[i].segments) size += segment.size;
  }
  if (size == 0) return;
  // The checkpoint digest must not depend on segments, so these files are hashed once without them.
  const std::vector<ItemDigest> plain =
      run_pass({layout, containers}, target, steps_.workers(), {"hashing"}).item_digests(layout);
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (!files[i].segments.empty()) files[i].plain_hash = plain[layout.item_of_file(i)].hash;
  }
  target.cut_as(files);
}

Published FolderPublisher::remember(const fs::path& checkpoint, Published published) {
  last_path_ = checkpoint;
  last_manifest_ = published.manifest;
  if (steps_.options().keep_sources) sources_[published.step] = {checkpoint, published.manifest};
  return published;
}

void FolderPublisher::free_sources() {
  while (sources_.size() > steps_.options().keep_sources.value_or(0)) {
    const auto [path, manifest] = sources_.extract(sources_.begin()).mapped();
    remove_source(path, manifest, steps_.chain(), steps_.workers());
  }
}

}  // namespace pulsepack
