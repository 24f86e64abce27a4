#include "base/error_policy.h"
#include "base/fail.h"
#include "pull/local_copy.h"
#include "pull/update_command.h"

namespace pulsepack {
namespace {

std::optional<Pulled> catch_up(LocalCopy& copy, const StepSelector& step, const PullOptions& options) {
  const std::shared_ptr<const Update> update = copy.prepare(step);
  if (!update) return std::nullopt;
  copy.commit(*update);
  if (options.on_commit) options.on_commit(update->summary);
  return update->summary;
}

void announce_current_step(LocalCopy& copy, const PullOptions& options, const Runtime& runtime) {
  const CurrentRecord* current = copy.held();
  if (options.on_update.empty() || current == nullptr || current->announced) return;
  // While the store is down, nothing else has looked at the files since a restart.
  if (!copy.is_intact()) {
    fail(ErrorClass::mismatch,
         "the files of step {} have changed, so the --on-update command waits for a repair",
         number_of(current->step));
  }
  run_update_command(options.on_update, copy.claim().directory(), current->summary(), runtime);
  copy.mark_announced();
}

FollowStatus follow_status(const LocalCopy& copy, bool has_failed) {
  const CurrentRecord* held = copy.held();
  const std::optional<StepRecord>& head = copy.last_seen_head();
  return {held != nullptr ? std::optional(held->step) : std::nullopt,
          head ? std::optional(head->step) : std::nullopt,
          held != nullptr && head && held->manifest.sha256 == head->manifest.sha256, has_failed};
}

// Work that is tried at every poll. It reports each failure once, however long that lasts.
class RetriedWork {
 public:
  explicit RetriedWork(const Runtime& runtime) : runtime_(runtime) {}

  // Returns the error, if it is one that may pass.
  std::optional<Error> attempt(const std::function<void()>& work) {
    try {
      work();
      last_message_.clear();
      return std::nullopt;
    } catch (const Error& error) {
      if (!error.allows(Recovery::retry_later)) throw;
      if (last_message_ != error.what()) notify(runtime_, fmt::format("{} (still following)", error.what()));
      last_message_ = error.what();
      return error;
    }
  }

 private:
  const Runtime& runtime_;
  std::string last_message_;
};

}  // namespace

Pulled pull(std::shared_ptr<Store> store, const fs::path& directory, const StepSelector& step,
            const PullOptions& options, const Runtime& runtime) {
  PullerOptions once = options;  // NOLINT(*-slicing): the rest is used here
  once.wait_on_older = false;
  LocalCopy copy(std::move(store), directory, std::move(once), runtime);
  std::optional<Pulled> pulled = catch_up(copy, step, options);
  if (!pulled) pulled = {copy.held()->summary(), copy.held()->summary()};
  announce_current_step(copy, options, runtime);
  return *pulled;
}

void follow(std::shared_ptr<Store> store, const fs::path& directory, std::chrono::milliseconds interval,
            PullOptions options, const Runtime& runtime) {
  constexpr std::chrono::milliseconds kLongestPause = std::chrono::seconds(30);
  options.wait_on_older = true;
  try {
    LocalCopy copy(std::move(store), directory, options, runtime);
    copy.claim();
    RetriedWork updating(runtime);
    RetriedWork announcing(runtime);
    RetriedWork reporting(runtime);
    for (auto pause = interval;; sleep_for(runtime, pause)) {
      const std::optional<Error> error = updating.attempt([&] { catch_up(copy, {}, options); });
      const bool is_announced = !announcing.attempt([&] { announce_current_step(copy, options, runtime); });
      if (options.on_poll)
        reporting.attempt([&] { options.on_poll(follow_status(copy, error || !is_announced)); });
      // A failure after the chain was read may have cost a pass over the whole model, so back off.
      const bool was_costly =
          error && error->object() != kChainKey && error->error_class() != ErrorClass::not_found;
      pause = was_costly ? std::max(interval, std::min(2 * pause, kLongestPause)) : interval;
    }
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::cancelled) throw;
  }
}

}  // namespace pulsepack
