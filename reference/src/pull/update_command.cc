#include "pull/update_command.h"

#include <csignal>
#include <thread>

#include "base/child_shell.h"
#include "base/fail.h"
#include "base/file_lock.h"
#include "base/runtime.h"
#include "checkpoint/state_folder.h"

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

}  // namespace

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
       "step {} is in place, but the --on-update command exited with the status {}; each pull runs it again "
       "until it succeeds",
       number_of(step.step), status);
}

}  // namespace pulsepack
