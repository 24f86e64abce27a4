#include "pulsepack/watch.h"

#include <utility>

#include "base/error_policy.h"
#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "publish/watched_folder.h"

namespace pulsepack {
namespace {

class Watcher {
 public:
  Watcher(const std::shared_ptr<Store>& store, const fs::path& folder, const PublisherOptions& publisher,
          const WatchOptions& options, const Runtime& runtime)
      : options_(options),
        runtime_(runtime),
        publisher_(store, publisher, runtime),
        folder_(folder, options, publisher_) {}

  void run() {
    constexpr std::chrono::milliseconds kLongestPause{10'000};
    const std::chrono::milliseconds interval = std::max(options_.interval, std::chrono::milliseconds(1));
    std::chrono::milliseconds pause = interval;
    try {
      while (true) {
        pause = poll(pause) ? interval : std::max(interval, std::min(2 * pause, kLongestPause));
        sleep_for(runtime_, pause);
      }
    } catch (const Error& error) {
      folder_.report_at_end();
      if (error.error_class() != ErrorClass::cancelled) throw;
    }
  }

 private:
  // False during an outage.
  bool poll(std::chrono::milliseconds elapsed) {
    try {
      history_.reset();
      folder_.look(elapsed);
      if (!knows_store_) skip_stored_steps();
      publish_whole_ones();
      if (std::exchange(in_outage_, false)) notify(runtime_, "the store works again");
    } catch (const Error& error) {
      if (!may_pass(error)) throw;
      if (!std::exchange(in_outage_, true))
        notify(runtime_, fmt::format("{}; will keep trying", error.what()));
    }
    return !in_outage_;
  }

  // A store that has never worked is more likely named or set up wrongly.
  bool may_pass(const Error& error) const {
    const ErrorClass kind = error.error_class();
    return allows(Recovery::retry_later, error) && (has_worked_ || kind == ErrorClass::unavailable ||
                                                    kind == ErrorClass::conflict || is_disk_full(error));
  }

  // Errors of the store name an object.
  static bool blames_checkpoint(const Error& error, const TrainerSave& save) {
    switch (error.error_class()) {
      case ErrorClass::bad_checkpoint:
      case ErrorClass::torn:
        return true;
      case ErrorClass::limit:
        return error.object().empty();
      case ErrorClass::not_found:
        return !status_of(save.path());
      case ErrorClass::busy:
      case ErrorClass::io:
      case ErrorClass::usage:
        return error.object().empty() && !is_disk_full(error) &&
               std::string_view(error.what()).find(escape(save.path().native())) != std::string_view::npos;
      default:
        return false;
    }
  }

  RunHistory& history() { return history_ ? *history_ : history_.emplace(publisher_); }

  void skip_stored_steps() {
    const Saves saves = folder_.saves();
    history();
    for (auto& [step, checkpoint] : folder_.checkpoints())
      checkpoint.is_handled = !history().needs_look(step, saves);
    knows_store_ = true;
  }

  void publish_whole_ones() {
    std::vector<WatchedCheckpoint*> waiting;
    for (auto& [step, checkpoint] : folder_.checkpoints()) {
      if (checkpoint.is_handled) continue;
      const std::uint64_t published_before = published_;
      if (checkpoint.next_try_in <= std::chrono::milliseconds(0)) consider(step, checkpoint);
      if (!checkpoint.is_handled) {
        // One that is still being written holds back the later ones.
        if (checkpoint.unchanged_for < options_.settle) return;
        if (checkpoint.waits_because) {
          folder_.say_once(fmt::format("waiting for step {} in {}: {}", number_of(step),
                                       quote(checkpoint.save.path().native()), *checkpoint.waits_because));
        }
        waiting.push_back(&checkpoint);
      } else if (published_ != published_before) {
        for (WatchedCheckpoint* passed : std::exchange(waiting, {})) {
          folder_.pass_over(passed->save.path(), "it was not whole when a later step was");
          passed->is_handled = true;
        }
      }
    }
  }

  void consider(Step step, WatchedCheckpoint& checkpoint) {
    try {
      // The steps before it may have taken long.
      folder_.look_again(checkpoint);
      Wholeness wholeness = folder_.wholeness_of(step, false);
      if (wholeness.remark && (wholeness.is_whole || checkpoint.unchanged_for >= options_.settle) &&
          is_in_store(step, checkpoint)) {
        return;
      }
      if (wholeness.is_whole && wholeness.remark)
        wholeness = folder_.wholeness_of(step, history().knows(step) || !checkpoint.outdated.empty());
      checkpoint.waits_because = wholeness.remark;
      if (wholeness.is_whole) handle_whole(step, checkpoint);
    } catch (const Error& error) {
      if (!blames_checkpoint(error, checkpoint.save)) throw;
      checkpoint.waits_because = error.what();
      checkpoint.next_try_in = folder_.patience();
    }
  }

  // A copied or thinned-out folder may not look whole, but needs no waiting if the store has it.
  bool is_in_store(Step step, WatchedCheckpoint& checkpoint) {
    if (checkpoint.seen_saved || checkpoint.save.files().empty() || !compared_.insert(step).second)
      return false;
    const Standing standing = history().standing_of(step, folder_.saves(), false);
    if (standing.kind == Standing::Kind::left_behind)
      folder_.pass_over(checkpoint.save.path(), standing.reason);
    checkpoint.is_handled =
        standing.kind == Standing::Kind::left_behind || standing.kind == Standing::Kind::stored;
    return checkpoint.is_handled;
  }

  void handle_whole(Step step, WatchedCheckpoint& checkpoint) {
    using Kind = Standing::Kind;
    const TrainerSave& save = checkpoint.save;
    const Standing standing = history().standing_of(step, folder_.saves(), checkpoint.seen_saved);
    const StepOptions step_options{.step = step, .metadata = options_.metadata, .rewind = options_.rewind};
    std::optional<Published> published;
    if (standing.kind == Kind::is_new ||
        (options_.rewind && (standing.kind == Kind::diverged || standing.kind == Kind::repeated))) {
      published = publisher_.publish(save, step_options);
      history_.reset();
      ++published_;
      if (checkpoint.waits_because) {
        folder_.say_once(
            fmt::format("step {} is published, although {}", number_of(step), *checkpoint.waits_because));
      }
    } else if (standing.record) {
      published = publisher_.steps().as_already_published(*history().view(), *standing.record, step_options);
      publisher_.remember(save.path(), *published);
    } else {
      folder_.pass_over(save.path(), standing.reason);
    }
    checkpoint.is_handled = true;
    checkpoint.seen_saved = false;
    checkpoint.outdated.clear();
    if (!published) return;
    has_worked_ = true;
    folder_.learn_from(save);
    publisher_.input_use().report(runtime_);
    if (options_.on_published) options_.on_published(*published);
    publisher_.free_sources();
  }

  const WatchOptions& options_;
  const Runtime& runtime_;
  FolderPublisher publisher_;
  WatchedFolder folder_;
  std::optional<RunHistory> history_;  // read at most once for each look and each commit
  std::set<Step> compared_;
  std::uint64_t published_ = 0;
  bool knows_store_ = false;
  bool has_worked_ = false;
  bool in_outage_ = false;
};

}  // namespace

void watch(const std::shared_ptr<Store>& store, const fs::path& folder, PublisherOptions publisher,
           const WatchOptions& options, const Runtime& runtime) {
  publisher.background_anchors = true;
  Watcher watcher(store, folder, publisher, options, runtime);
  if (!status_of(folder))
    notify(runtime, fmt::format("waiting for {} to be created", quote(folder.native())));
  watcher.run();
}

}  // namespace pulsepack
