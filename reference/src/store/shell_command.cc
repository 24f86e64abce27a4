#include "store/shell_command.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <utility>

#include "base/fail.h"
#include "base/file.h"
#include "base/runtime.h"

namespace pulsepack {
namespace {

class ChildShell {
 public:
  explicit ChildShell(std::string command) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_io("make a pipe for", "/bin/sh");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    std::string shell = "/bin/sh";
    std::string flag = "-c";
    const std::array<char*, 4> arguments = {shell.data(), flag.data(), command.data(), nullptr};
    const int cause = ::posix_spawn(&process_, shell.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    ::close(ends[1]);
    output_ = ends[0];
    if (cause != 0) {
      ::close(output_);
      errno = cause;
      fail_io("run", shell);
    }
  }
  ChildShell(const ChildShell&) = delete;

  ~ChildShell() {
    if (output_ >= 0) ::close(output_);
    if (exit_status()) return;
    ::kill(process_, SIGKILL);
    ::waitpid(process_, nullptr, 0);
  }

  // Waits a moment for output. False if none came.
  bool read_into(std::string& text) {
    pollfd waiting{.fd = output_, .events = POLLIN};
    if (::poll(&waiting, 1, 10) <= 0) return false;
    std::array<char, 4096> piece{};
    const ssize_t count = ::read(output_, piece.data(), piece.size());
    if (count > 0) text.append(piece.data(), count);
    if (count == 0) ::close(std::exchange(output_, -1));
    return count > 0;
  }

  // Empty while it runs. In a program that ignores SIGCHLD the status is lost, and counts as success.
  std::optional<int> exit_status() {
    int status = 0;
    if (!exit_status_ && ::waitpid(process_, &status, WNOHANG) != 0) {
      exit_status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    }
    return exit_status_;
  }

 private:
  pid_t process_ = 0;
  int output_ = -1;
  std::optional<int> exit_status_;
};

}  // namespace

CommandResult run_shell_command(const std::string& command, std::size_t max_output,
                                std::chrono::milliseconds max_time, const Runtime& runtime) {
  const auto deadline = std::chrono::steady_clock::now() + max_time;
  ChildShell child(command);
  std::string output;
  // The exit ends this, and not the end of the output: an agent that the command starts may keep the pipe.
  while (true) {
    throw_if_cancelled(runtime);
    const std::optional<int> status = child.exit_status();
    if (!child.read_into(output) && status) {
      return {output, *status == 0 ? "" : fmt::format("exited with the status {}", *status)};
    }
    if (output.size() > max_output) return {.failure = fmt::format("printed more than {} bytes", max_output)};
    if (std::chrono::steady_clock::now() > deadline) return {.failure = "did not finish in time"};
  }
}

}  // namespace pulsepack
