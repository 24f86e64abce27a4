#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "publish/checkpoint_series.h"
#include "publish/source_removal.h"
#include "pulsepack/advice.h"
#include "pulsepack/publish.h"

namespace pulsepack {
namespace {

void check_exists(const fs::path& path) {
  if (!status_of(path) && !is_link(path))
    fail(ErrorClass::not_found, "there is no checkpoint at {}", quote(path.native()));
}

bool may_be_output_folder(CheckpointSeries& series, const fs::path& path) {
  try {
    return series.is_output_folder(path);
  } catch (const Error&) {
    return true;
  }
}

TrackedSave& add_named(CheckpointSeries& series, FolderPublisher& publisher, const fs::path& path,
                       const StepOptions& options) {
  StepName name;
  try {
    name = publisher.names().read(path);
  } catch (const Error&) {
    if (!options.step) throw;
  }
  if (!options.step && name.is_ambiguous)
    fail(ErrorClass::usage, {Advice::give_step, Advice::give_step_pattern}, "{}", name.doubt);
  if (options.step && name.step != options.step) name = {};
  TrackedSave& tracked = series.add_checkpoint(path, std::move(name));
  tracked.is_named = true;
  // A step that the user chose below the head may be a mistake, so it needs `insert` or `rewind`.
  tracked.may_be_inserted = !options.step;
  if (options.step && publisher.steps().options().keep_sources && may_be_output_folder(series, path)) {
    tracked.is_kept = true;
    notify(publisher.runtime(), NoticeKind::left_behind,
           fmt::format("{} stays on the disk: it may be a trainer's output folder", quote(path.native())));
  }
  return tracked;
}

// Checkpoints with steps in their names go in by step, and those without any in the order given.
void add_several(CheckpointSeries& series, FolderPublisher& publisher, std::span<const fs::path> paths,
                 bool has_output_folder) {
  std::map<Step, fs::path> numbered;
  std::vector<fs::path> unnumbered;
  for (fs::path path : paths) {
    const StepName name = publisher.names().read(path);
    if (!name.doubt.empty()) {
      fail(ErrorClass::usage, {Advice::publish_alone, Advice::give_step_pattern}, "{}", name.doubt);
    }
    if (!name.step) {
      unnumbered.push_back(path);
      continue;
    }
    const auto [kept, is_first] = numbered.emplace(*name.step, path);
    if (is_first || normal_path(kept->second) == normal_path(path)) continue;
    const std::optional<fs::path> later = later_save(kept->second, path);
    if (!later) {
      fail(ErrorClass::usage, "both {} and {} look like step {}; give one, or the folder that holds both",
           quote(kept->second.native()), quote(path.native()), number_of(*name.step));
    }
    if (later == path) std::swap(kept->second, path);
    notify(publisher.runtime(), NoticeKind::left_out,
           fmt::format("passing over {}: {} is a later save of step {}", quote(path.native()),
                       quote(kept->second.native()), number_of(*name.step)));
  }
  if (!unnumbered.empty() && (has_output_folder || !numbered.empty())) {
    fail(ErrorClass::usage, "{} has no step number in its name, while others have; publish it by itself",
         quote(unnumbered.front().native()));
  }
  for (const auto& [step, path] : numbered) series.add_checkpoint(path, publisher.names().read(path));
  for (const fs::path& path : unnumbered) add_named(series, publisher, path, {});
}

}  // namespace

struct Publisher::State : FolderPublisher {
  using FolderPublisher::FolderPublisher;
  RunHistory history{*this};
};

Publisher::Publisher(std::shared_ptr<Store> store, PublisherOptions options, Runtime runtime)
    : state_(std::make_unique<State>(std::move(store), std::move(options), std::move(runtime))) {}

Publisher::~Publisher() = default;

Published Publisher::publish(const fs::path& checkpoint, const StepOptions& options) {
  check_exists(checkpoint);
  Published published;
  CheckpointSeries series(*state_, state_->history, options,
                          [&](const Published& step) { published = step; });
  series.begin_pass();
  if (!options.step && series.is_output_folder(checkpoint)) {
    fail(ErrorClass::usage, "{} holds a run's checkpoints; publish_all() makes a step of each",
         quote(checkpoint.native()));
  }
  TrackedSave& tracked = add_named(series, *state_, checkpoint, options);
  tracked.may_be_inserted = false;
  tracked.is_kept = true;
  series.publish_pass();
  series.throw_refusals();
  state_->input_use().report(state_->runtime());
  return published;
}

void Publisher::publish_all(std::span<const fs::path> paths, const StepOptions& options,
                            const std::function<void(const Published&)>& on_published) {
  if (options.step && paths.size() > 1)
    fail(ErrorClass::usage, "one step was named, but several checkpoints were given");
  std::ranges::for_each(paths, check_exists);
  bool read_any = false;
  CheckpointSeries series(*state_, state_->history, options, [&](const Published& published) {
    read_any = true;
    if (on_published) on_published(published);
  });
  series.begin_pass();
  std::vector<fs::path> checkpoints;
  std::set<fs::path> cleaned;
  for (const fs::path& path : paths) {
    if (options.step || !series.is_output_folder(path)) {
      checkpoints.push_back(path);
      if (state_->steps().options().keep_sources && cleaned.insert(directory_of(path)).second)
        finish_removals(directory_of(path), state_->runtime());
      continue;
    }
    notify(state_->runtime(), NoticeKind::assumed,
           fmt::format("{} holds a run's checkpoints, so each is a step", quote(path.native())));
    series.scan_folder(path);
  }
  if (paths.size() == 1 && checkpoints.size() == 1) {
    add_named(series, *state_, paths.front(), options);
  } else {
    add_several(series, *state_, checkpoints, checkpoints.size() < paths.size());
  }
  series.publish_pass();
  if (read_any) state_->input_use().report(state_->runtime());
  try {
    series.throw_refusals();
  } catch (const Error&) {
    finish();
    throw;
  }
  if (!paths.empty() && !read_any && !state_->steps().load_chain())
    fail(ErrorClass::bad_checkpoint, "{} holds no checkpoint with weights", quote(paths.front().native()));
}

void Publisher::finish() { state_->steps().finish(); }

std::optional<Step> step_in_name(const fs::path& checkpoint) { return StepNames().read(checkpoint).step; }

}  // namespace pulsepack
