#include "pulsepack/watch.h"

#include <utility>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "publish/checkpoint_series.h"
#include "trainers/folder_kind.h"

namespace pulsepack {
namespace {

using std::chrono::milliseconds;

Runtime without_stop(Runtime runtime) {
  runtime.stop = {};
  return runtime;
}

class Watcher {
 public:
  Watcher(const std::shared_ptr<Store>& store, fs::path folder, const PublisherOptions& publisher,
          const WatchOptions& options, const Runtime& runtime)
      : folder_(std::move(folder)),
        options_(options),
        runtime_(runtime),
        // A stop ends the watching, and not the publishing of what the trainer has saved.
        publisher_(store, publisher, without_stop(runtime)),
        series_(publisher_,
                {.metadata = options.metadata, .rewind = options.rewind, .same_run = options.same_run},
                [this](const Published& published) { report(published); }) {
    options_.interval = std::max(options_.interval, milliseconds(1));
  }

  void run() {
    constexpr milliseconds kLongestPause{10'000};
    milliseconds pause = options_.interval;
    try {
      while (true) {
        pause =
            poll(pause) ? options_.interval : std::max(options_.interval, std::min(2 * pause, kLongestPause));
        sleep_for(runtime_, pause);
      }
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::cancelled) throw;
    }
    publish_the_rest();
  }

 private:
  void look(milliseconds elapsed) {
    if (!knows_store_) series_.begin_pass();
    knows_store_ = true;
    series_.look_at(folder_, elapsed);
  }

  // False during an outage.
  bool poll(milliseconds elapsed) {
    try {
      look(elapsed);
      series_.publish_pass(&options_, false);
      if (std::exchange(in_outage_, false)) notify(runtime_, "the store works again");
    } catch (const Error& error) {
      if (!may_pass(error)) throw;
      if (!std::exchange(in_outage_, true))
        notify(runtime_, fmt::format("{}; will keep trying", error.what()));
    }
    return !in_outage_;
  }

  // A job script stops the watcher as soon as the trainer ends.
  void publish_the_rest() {
    look({});
    if (series_.has_unsettled(options_)) {
      sleep_for(publisher_.runtime(), options_.settle);
      look(options_.settle);
    }
    series_.publish_pass(&options_, true);
    publisher_.steps().finish();
    series_.throw_refusals();
  }

  // A store that has never worked is more likely named or set up wrongly.
  bool may_pass(const Error& error) const {
    return error.allows(Recovery::retry_later) &&
           (has_worked_ || error.error_class() == ErrorClass::unavailable || is_disk_full(error));
  }

  void report(const Published& published) {
    has_worked_ = true;
    publisher_.input_use().report(runtime_);
    if (options_.on_published) options_.on_published(published);
  }

  fs::path folder_;
  WatchOptions options_;
  const Runtime& runtime_;
  FolderPublisher publisher_;
  CheckpointSeries series_;
  bool knows_store_ = false;
  bool has_worked_ = false;
  bool in_outage_ = false;
};

}  // namespace

void watch(const std::shared_ptr<Store>& store, const fs::path& folder, PublisherOptions publisher,
           const WatchOptions& options, const Runtime& runtime) {
  const StepNames names(publisher.step_pattern);
  if (names.read_own(folder).is_labelled && status_of(folder) && !is_output_folder(folder, names, {}) &&
      shows(folder, FileRole::weights)) {
    fail(ErrorClass::usage, "{} is one checkpoint; watch the folder that holds it", quote(folder.native()));
  }
  publisher.background_anchors = true;
  Watcher watcher(store, folder, publisher, options, runtime);
  if (!status_of(folder))
    notify(runtime, fmt::format("waiting for {} to be created", quote(folder.native())));
  watcher.run();
}

}  // namespace pulsepack
