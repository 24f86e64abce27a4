#include "pulsepack/watch.h"

#include <utility>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "publish/checkpoint_series.h"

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
        series_(publisher_, history_,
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
  void scan(milliseconds elapsed) {
    if (!has_read_chain_) series_.begin_pass();
    has_read_chain_ = true;
    series_.scan_folder(folder_, elapsed);
  }

  // False during an outage.
  bool poll(milliseconds elapsed) {
    try {
      scan(elapsed);
      series_.publish_pass(&options_, false);
      if (std::exchange(in_outage_, false)) notify(runtime_, NoticeKind::resumed, "the store works again");
    } catch (const Error& error) {
      if (!is_outage(error)) throw;
      if (!std::exchange(in_outage_, true))
        notify(runtime_, NoticeKind::retry, fmt::format("{}; will keep trying", error.what()), error.hints());
    }
    return !in_outage_;
  }

  // A job script stops the watcher as soon as the trainer ends, so the last save may not have settled yet.
  void publish_the_rest() {
    scan({});
    if (series_.has_unsettled(options_)) {
      sleep_for(publisher_.runtime(), options_.settle);
      scan(options_.settle);
    }
    series_.publish_pass(&options_, true);
    publisher_.steps().finish();
    series_.throw_refusals();
  }

  // If the store has never worked, an error more likely means a wrong URL or setup than an outage.
  bool is_outage(const Error& error) const {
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
  RunHistory history_{publisher_};
  CheckpointSeries series_;
  bool has_read_chain_ = false;
  bool has_worked_ = false;
  bool in_outage_ = false;
};

}  // namespace

void watch(const std::shared_ptr<Store>& store, const fs::path& folder, PublisherOptions publisher,
           const WatchOptions& options, const Runtime& runtime) {
  const StepNames names(publisher.step_pattern);
  if (names.read_own(folder).is_labelled && status_of(folder) && !is_output_folder(folder, names, {}) &&
      has_file_with_role(folder, FileRole::weights)) {
    fail(ErrorClass::usage, "{} is one checkpoint; watch the folder that holds it", quote(folder.native()));
  }
  publisher.background_anchors = true;
  Watcher watcher(store, folder, publisher, options, runtime);
  if (!status_of(folder))
    notify(runtime, NoticeKind::waiting, fmt::format("waiting for {} to be created", quote(folder.native())));
  watcher.run();
}

}  // namespace pulsepack
