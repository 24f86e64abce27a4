#include "replicate/pull/update_command.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <thread>

#include "base/fail.h"
#include "base/runtime.h"
#include "checkpoint/state_folder.h"

namespace pulsepack {
namespace {

// The outer shell holds the readers' lock for exactly as long as the command runs. So no commit can overtake
// the command even if this process is killed, and a server that the command leaves behind holds up nothing.
constexpr int kLockDescriptor = 9;
constexpr const char* kLockHoldingShell = R"(trap : TERM; (exec /bin/sh -c "$0" 9<&-); exit $?)";

std::vector<std::string> environment_for(const fs::path& directory, const PulledStep& step) {
  const std::vector<std::string> ours{fmt::format("PULSEPACK_STEP={}", number_of(step.step)),
                                      "PULSEPACK_MANIFEST=" + step.manifest.hex(),
                                      "PULSEPACK_PATH=" + directory.native()};
  std::vector<std::string> all = ours;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('=') + 1);
    if (std::ranges::none_of(ours, [&](const std::string& own) { return own.starts_with(name); }))
      all.emplace_back(text);
  }
  return all;
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

// The result is also the number of a new process group.
pid_t start_command(const std::string& command, std::vector<std::string> environment, const File& lock) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, lock.descriptor(), kLockDescriptor);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  for (const int number : {SIGINT, SIGTERM, SIGPIPE}) sigaddset(&signals, number);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
  std::vector<std::string> arguments{"/bin/sh", "-c", kLockHoldingShell, command};
  pid_t process = 0;
  const int cause = ::posix_spawn(&process, "/bin/sh", &actions, &attributes, pointers_to(arguments).data(),
                                  pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = cause;
  if (cause != 0) fail_io("run", "/bin/sh");
  return process;
}

int wait_for_command(pid_t process, const Runtime& runtime) {
  constexpr auto kPause = std::chrono::milliseconds(5);
  constexpr int kPausesBeforeKill = std::chrono::seconds(5) / kPause;
  int status = 0;
  for (int pauses = 0; ::waitpid(process, &status, WNOHANG) == 0; std::this_thread::sleep_for(kPause)) {
    if (!runtime.stop.stop_requested()) continue;
    if (pauses == 0) ::kill(-process, SIGTERM);
    if (++pauses == kPausesBeforeKill) ::kill(-process, SIGKILL);
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace

void run_update_command(const std::string& command, const fs::path& directory, const PulledStep& step,
                        const Runtime& runtime) {
  throw_if_cancelled(runtime);
  const File lock = File::open(commit_lock_of(directory));
  lock.lock(File::Lock::shared);
  const int status =
      wait_for_command(start_command(command, environment_for(directory, step), lock), runtime);
  if (status == 0) return;
  throw_if_cancelled(runtime);
  fail(ErrorClass::io,
       "step {} is in place, but the --on-update command exited with the status {}; each pull runs it again "
       "until it succeeds",
       number_of(step.step), status);
}

}  // namespace pulsepack
