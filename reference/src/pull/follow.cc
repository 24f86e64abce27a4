#include <csignal>
#include <thread>

#include "base/child_shell.h"
#include "base/fail.h"
#include "pull/follow_retries.h"
#include "pull/local_copy.h"

namespace pulsepack {
namespace {

constexpr auto kCommandPause = std::chrono::milliseconds(5);

int wait_for_command(ChildShell& shell, const Runtime& runtime) {
  constexpr int kPausesBeforeKill = std::chrono::seconds(5) / kCommandPause;
  for (int pauses = 0;; std::this_thread::sleep_for(kCommandPause)) {
    if (const std::optional<int> status = shell.exit_status()) return *status;
    if (!runtime.stop.stop_requested()) continue;
    if (pauses == 0) shell.send_signal(SIGTERM);
    if (++pauses == kPausesBeforeKill) shell.send_signal(SIGKILL);
  }
}

// Throws `io` unless the command succeeds. A request to stop ends it, and throws `cancelled`.
void run_update_command(const std::string& command, const fs::path& directory, const PulledStep& step,
                        const Runtime& runtime) {
  throw_if_cancelled(runtime);
  FileLock lock(File::open(commit_lock_of(directory)));
  while (!lock.try_lock(FileLock::Kind::shared)) sleep_for(runtime, kCommandPause);
  // The shell holds the readers' lock, so no commit can overtake the command even if this process is killed.
  ChildShell shell(command, {.variables = {fmt::format("PULSEPACK_STEP={}", number_of(step.step)),
                                           "PULSEPACK_MANIFEST=" + step.manifest.hex(),
                                           "PULSEPACK_PATH=" + directory.native()},
                             .held_descriptor = lock.descriptor()});
  const int status = wait_for_command(shell, runtime);
  if (status == 0) return;
  throw_if_cancelled(runtime);
  fail(ErrorClass::io,
       "step {} is in place, but the update command exited with the status {}; each pull runs it again "
       "until it succeeds",
       number_of(step.step), status);
}

std::optional<Pulled> catch_up(LocalCopy& copy, const StepSelector& step, const PullOptions& options) {
  const std::shared_ptr<const Update> update = copy.prepare(step);
  if (!update) return std::nullopt;
  copy.commit(*update);
  if (options.on_commit) options.on_commit(update->summary);
  return update->summary;
}

void announce_current_step(LocalCopy& copy, const PullOptions& options, const Runtime& runtime) {
  const CurrentRecord* current = copy.current();
  if (options.on_update.empty() || current == nullptr || current->announced) return;
  // After a restart with the store down, no update has verified the files yet.
  if (!copy.is_intact()) {
    fail(ErrorClass::mismatch, "the files of step {} have changed, so the update command waits for a repair",
         number_of(current->step));
  }
  run_update_command(options.on_update, copy.claim().directory(), current->summary(), runtime);
  copy.mark_announced();
}

FollowStatus follow_status(const LocalCopy& copy, bool has_failed) {
  const CurrentRecord* current = copy.current();
  const std::optional<StepRecord>& head = copy.last_wanted();
  return {current != nullptr ? std::optional(current->step) : std::nullopt,
          head ? std::optional(head->step) : std::nullopt,
          current != nullptr && head && current->manifest.sha256 == head->manifest.sha256, has_failed};
}

// Returns whether `work` succeeded. Throws an error that waiting cannot mend.
bool try_work(FollowRetries& retries, const Runtime& runtime, const std::function<void()>& work) {
  try {
    work();
    retries.succeeded();
    return true;
  } catch (const Error& error) {
    if (!error.allows(Recovery::retry_later)) throw;
    if (const auto text = retries.failed(error)) notify(runtime, NoticeKind::retry, *text, error.hints());
    return false;
  }
}

}  // namespace

void FollowRetries::succeeded() {
  pause_ = interval_;
  last_message_.clear();
}

std::optional<std::string> FollowRetries::failed(const Error& error) {
  constexpr Seconds kLongestPause{30};
  // Asking for the chain or an engine is cheap. Any later failure may have cost a pass over the whole model.
  const bool was_cheap =
      error.object() == kChainKey || error.error_class() == ErrorClass::not_found ||
      (error.error_class() == ErrorClass::unavailable && error.origin() != ErrorOrigin::store);
  pause_ = was_cheap ? interval_ : std::max(interval_, std::min(2 * pause_, kLongestPause));
  if (std::exchange(last_message_, error.what()) == error.what()) return std::nullopt;
  return last_message_ + " (still following)";
}

Pulled pull(std::shared_ptr<Store> store, const fs::path& directory, const StepSelector& step,
            const PullOptions& options, const Runtime& runtime) {
  PullerOptions once = options;  // NOLINT(*-slicing): the rest is used here
  once.wait_on_older = false;
  LocalCopy copy(std::move(store), directory, std::move(once), runtime);
  std::optional<Pulled> pulled = catch_up(copy, step, options);
  if (!pulled) pulled = {copy.summary(), copy.summary()};
  announce_current_step(copy, options, runtime);
  return *pulled;
}

void follow(std::shared_ptr<Store> store, const fs::path& directory, std::chrono::milliseconds interval,
            PullOptions options, const Runtime& runtime, const std::optional<std::string>& tag) {
  if (tag) check_tag_name(*tag);
  options.wait_on_older = true;
  try {
    LocalCopy copy(std::move(store), directory, options, runtime);
    copy.claim();
    FollowRetries updating(interval);
    FollowRetries announcing(interval);
    FollowRetries reporting(interval);
    while (true) {
      const bool is_updated = try_work(updating, runtime, [&] { catch_up(copy, {.tag = tag}, options); });
      const bool is_announced =
          try_work(announcing, runtime, [&] { announce_current_step(copy, options, runtime); });
      if (options.on_poll)
        try_work(reporting, runtime,
                 [&] { options.on_poll(follow_status(copy, !is_updated || !is_announced)); });
      sleep_for(runtime, std::chrono::round<std::chrono::milliseconds>(updating.pause()));
    }
  } catch (const Error& error) {
    if (error.error_class() != ErrorClass::cancelled) throw;
  }
}

}  // namespace pulsepack
