// A shell command that runs in a child process, whatever the host program does about signals.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace pulsepack {

// The command gets no input and no socket, and shares standard error. The destructor kills it if it still
// runs.
class ChildShell {
 public:
  struct Options {
    std::vector<std::string> variables;  // NAME=VALUE, on top of this process's environment
    bool capture_output = false;         // otherwise it goes to standard error
    bool may_prompt = false;             // whether it must be able to use this process's terminal
    // Stays open for exactly as long as the command runs, even if this process is killed. The command itself
    // does not get it, so a server that it leaves behind keeps nothing open.
    int held_descriptor = -1;
  };

  ChildShell(const std::string& command, const Options& options);
  ChildShell(const ChildShell&) = delete;
  ~ChildShell();

  // Waits a moment for captured output. False if none came.
  bool read_into(std::string& text);
  // As the shell gives it: 128 and more for a signal. Empty while the command runs.
  std::optional<int> exit_status();
  void send_signal(int number) const;

 private:
  pid_t process_ = 0;
  bool has_own_group_;
  std::optional<File> output_;
  std::optional<File> report_;
  std::optional<int> exit_status_;
};

}  // namespace pulsepack
