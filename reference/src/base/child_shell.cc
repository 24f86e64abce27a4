#include "base/child_shell.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>

namespace pulsepack {
namespace {

// A host that ignores SIGCHLD, or reaps every child itself, takes the status away from waitpid(). So an outer
// shell also reports it through a pipe.
constexpr const char* kOuterShell =
    R"(trap : TERM; (exec /bin/sh -c "$0" 8>&- 9<&-); status=$?; echo $status >&8; exit $status)";
constexpr int kReportDescriptor = 8;
constexpr int kHeldDescriptor = 9;

std::vector<std::string> environment_with(const std::vector<std::string>& variables) {
  std::vector<std::string> all = variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('=') + 1);
    if (std::ranges::none_of(variables, [&](const std::string& own) { return own.starts_with(name); }))
      all.emplace_back(text);
  }
  return all;
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

// Only the terminal's foreground group may read from it.
bool is_in_foreground() {
  return ::tcgetpgrp(STDERR_FILENO) == ::getpgrp() || ::tcgetpgrp(STDIN_FILENO) == ::getpgrp();
}

// libcurl and the host program open some sockets without close-on-exec.
void close_sockets(posix_spawn_file_actions_t& actions) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd", ignored)) {
    const int descriptor = std::stoi(entry.path().filename());
    if (descriptor > STDERR_FILENO && entry.is_socket(ignored))
      posix_spawn_file_actions_addclose(&actions, descriptor);
  }
}

// False if nothing came within the time. Closes the pipe at its end.
bool read_from_pipe(std::optional<File>& pipe, int milliseconds, std::string& text) {
  pollfd waiting{.fd = pipe ? pipe->descriptor() : -1, .events = POLLIN};
  if (::poll(&waiting, 1, milliseconds) <= 0) return false;
  std::array<char, 4096> piece{};
  const ssize_t count = ::read(waiting.fd, piece.data(), piece.size());
  if (count > 0) text.append(piece.data(), count);
  if (count == 0) pipe.reset();
  return count > 0;
}

}  // namespace

ChildShell::ChildShell(const std::string& command, const Options& options)
    : has_own_group_(!options.may_prompt || !is_in_foreground()) {
  auto [report, report_end] = File::pipe();
  auto [output, output_end] = File::pipe();
  std::vector<std::string> arguments{"/bin/sh", "-c", kOuterShell, command};
  std::vector<std::string> environment = environment_with(options.variables);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  close_sockets(actions);
  posix_spawn_file_actions_adddup2(&actions, options.capture_output ? output_end.descriptor() : STDERR_FILENO,
                                   STDOUT_FILENO);
  // Moved through standard input, because either descriptor may already have the other's target number.
  posix_spawn_file_actions_adddup2(&actions, report_end.descriptor(), STDIN_FILENO);
  if (options.held_descriptor >= 0)
    posix_spawn_file_actions_adddup2(&actions, options.held_descriptor, kHeldDescriptor);
  posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, kReportDescriptor);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  for (const int number : {SIGINT, SIGTERM, SIGPIPE, SIGCHLD}) sigaddset(&signals, number);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, static_cast<short>(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                                           (has_own_group_ ? POSIX_SPAWN_SETPGROUP : 0)));

  const int cause = ::posix_spawn(&process_, "/bin/sh", &actions, &attributes, pointers_to(arguments).data(),
                                  pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = cause;
  if (cause != 0) fail_io("run", "/bin/sh");
  report_ = std::move(report);
  output_ = std::move(output);
}

ChildShell::~ChildShell() {
  if (exit_status_ || ::waitpid(process_, nullptr, WNOHANG) != 0) return;
  send_signal(SIGKILL);
  ::waitpid(process_, nullptr, 0);
}

bool ChildShell::read_into(std::string& text) { return read_from_pipe(output_, 10, text); }

std::optional<int> ChildShell::exit_status() {
  if (exit_status_) return exit_status_;
  int status = 0;
  const pid_t ended = ::waitpid(process_, &status, WNOHANG);
  if (ended > 0) {
    exit_status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  } else if (ended < 0) {
    std::string report;
    exit_status_ = read_from_pipe(report_, 0, report) ? std::stoi(report) : 128 + SIGKILL;
  }
  return exit_status_;
}

void ChildShell::send_signal(int number) const { ::kill(has_own_group_ ? -process_ : process_, number); }

}  // namespace pulsepack
