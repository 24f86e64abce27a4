#include "pulsepack/watch.h"

#include <utility>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "chain/chain_writer.h"
#include "publish/watched_folder.h"

namespace pulsepack {
namespace {

class Watcher {
 public:
  Watcher(const std::shared_ptr<Store>& store, const fs::path& folder, const PublisherOptions& publisher,
          const WatchOptions& options, const Runtime& runtime)
      : options_(options),
        runtime_(runtime),
        writer_(*store, publisher.writer, runtime),
        publisher_(store, publisher, runtime),
        folder_(folder, options, publisher.input, runtime) {}

  void poll() {
    folder_.look();
    try {
      if (!knows_store_) pass_over_history();
      publish_whole_ones();
      in_outage_ = false;
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::unavailable) throw;
      if (!in_outage_) notify(runtime_, fmt::format("{}; will keep trying", error.what()));
      in_outage_ = true;
    }
  }

 private:
  // The head's checkpoint is compared with the store, and then serves as the base of the next.
  void pass_over_history() {
    if (const std::optional<ChainView> view = writer_.load_if_exists()) {
      for (auto& [step, checkpoint] : folder_.checkpoints()) checkpoint.handled = step < view->head().step;
    }
    knows_store_ = true;
  }

  void publish_whole_ones() {
    std::vector<WatchedCheckpoint*> waiting;
    for (auto& [step, checkpoint] : folder_.checkpoints()) {
      if (checkpoint.handled) continue;
      if (checkpoint.refused || !folder_.looks_whole(step) || !publish(step, checkpoint)) {
        // One that is still being written holds back the later ones.
        if (checkpoint.unchanged_for < options_.settle) return;
        waiting.push_back(&checkpoint);
        continue;
      }
      for (WatchedCheckpoint* passed : std::exchange(waiting, {})) {
        notify(runtime_, fmt::format("{} never became whole, and is left out", quote(passed->path.native())));
        passed->handled = true;
      }
    }
  }

  bool publish(Step step, WatchedCheckpoint& checkpoint) {
    try {
      const Published published = publisher_.publish(
          checkpoint.path, {.step = step, .metadata = options_.metadata, .rewind = options_.rewind});
      checkpoint.handled = true;
      folder_.learn_from(checkpoint);
      if (options_.on_published) options_.on_published(published);
      return true;
    } catch (const Error& error) {
      if (error.error_class() != ErrorClass::bad_checkpoint && status_of(checkpoint.path)) throw;
      checkpoint.refused = true;
      notify(runtime_, fmt::format("waiting for step {}: {}", number_of(step), error.what()));
      return false;
    }
  }

  const WatchOptions& options_;
  const Runtime& runtime_;
  ChainWriter writer_;
  Publisher publisher_;
  WatchedFolder folder_;
  bool knows_store_ = false;
  bool in_outage_ = false;
};

}  // namespace

void watch(const std::shared_ptr<Store>& store, const fs::path& folder, PublisherOptions publisher,
           const WatchOptions& options, const Runtime& runtime) {
  if (!status_of(folder))
    notify(runtime, fmt::format("waiting for {} to be created", quote(folder.native())));
  publisher.background_anchors = true;
  Watcher watcher(store, folder, publisher, options, runtime);
  try {
    while (true) {
      watcher.poll();
      sleep_for(runtime, options.interval);
    }
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::cancelled) throw;
  }
}

}  // namespace pulsepack
