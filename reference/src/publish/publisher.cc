#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "publish/checkpoint_series.h"
#include "pulsepack/publish.h"
#include "trainers/output_folder.h"

namespace pulsepack {

struct Publisher::State : FolderPublisher {
  using FolderPublisher::FolderPublisher;
};

Publisher::Publisher(std::shared_ptr<Store> store, PublisherOptions options, Runtime runtime)
    : state_(std::make_unique<State>(std::move(store), std::move(options), std::move(runtime))) {}

Publisher::~Publisher() = default;

Published Publisher::publish(const fs::path& checkpoint, const StepOptions& options) {
  state_->steps().adopt_store_settings();
  if (!options.step && is_output_folder(checkpoint, state_->names(), state_->input().exclude)) {
    notify(
        state_->runtime(),
        fmt::format("{} holds a run's checkpoints, and becomes one step; publish_all() makes a step of each",
                    quote(checkpoint.native())));
  }
  const Published published = state_->publish(checkpoint, options);
  state_->input_use().report(state_->runtime());
  return published;
}

void Publisher::publish_all(std::span<const fs::path> paths, const StepOptions& options,
                            const std::function<void(const Published&)>& on_published) {
  state_->steps().adopt_store_settings();
  bool read_any = false;
  publish_series(*state_, paths, options, [&](const Published& published) {
    read_any = true;
    if (on_published) on_published(published);
  });
  if (read_any) state_->input_use().report(state_->runtime());
}

void Publisher::finish() { state_->steps().finish(); }

std::optional<Step> step_in_name(const fs::path& checkpoint) { return StepNames().read(checkpoint).step; }

}  // namespace pulsepack
