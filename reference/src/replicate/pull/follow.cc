#include "base/fail.h"
#include "replicate/pull/local_copy.h"
#include "replicate/pull/update_command.h"

namespace pulsepack {
namespace {

std::optional<Pulled> catch_up(LocalCopy& copy, const StepSelector& step, const PullOptions& options) {
  const std::shared_ptr<const Update> update = copy.prepare(step);
  if (!update) return std::nullopt;
  copy.commit(*update);
  if (options.on_commit) options.on_commit(update->summary);
  return update->summary;
}

void announce_held_step(LocalCopy& copy, const PullOptions& options, const Runtime& runtime) {
  const HeldRecord* held = copy.held();
  if (options.on_update.empty() || held == nullptr || held->announced) return;
  // While the store is down, nothing else has looked at the files since a restart.
  if (!copy.is_intact()) {
    fail(ErrorClass::mismatch,
         "the files of step {} have changed, so the --on-update command waits for a repair",
         number_of(held->step));
  }
  run_update_command(options.on_update, copy.claim().directory(), held->summary(), runtime);
  copy.mark_announced();
}

bool needs_a_person(ErrorClass error_class) {
  return error_class == ErrorClass::usage || error_class == ErrorClass::untrusted ||
         error_class == ErrorClass::rollback || error_class == ErrorClass::unsupported;
}

// Work that is tried at every poll. It reports each failure once, however long that lasts.
class RetriedWork {
 public:
  explicit RetriedWork(const Runtime& runtime) : runtime_(runtime) {}

  // Returns the error that it put up with, if any.
  std::optional<Error> attempt(const std::function<void()>& work) {
    try {
      work();
      last_message_.clear();
      return std::nullopt;
    } catch (const Error& error) {
      if (needs_a_person(error.error_class()) || error.error_class() == ErrorClass::cancelled) throw;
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
  announce_held_step(copy, options, runtime);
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
    for (auto pause = interval;; sleep_for(runtime, pause)) {
      const std::optional<Error> error = updating.attempt([&] { catch_up(copy, {}, options); });
      announcing.attempt([&] { announce_held_step(copy, options, runtime); });
      // A try that got past the chain may have read the whole model, so those are spaced out.
      const bool was_costly =
          error && error->object() != kChainKey && error->error_class() != ErrorClass::not_found;
      pause = was_costly ? std::max(interval, std::min(2 * pause, kLongestPause)) : interval;
    }
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::cancelled) throw;
  }
}

}  // namespace pulsepack
