// Running a command from the user's configuration for its output.
#pragma once

#include <chrono>
#include <string>

#include "pulsepack/options.h"

namespace pulsepack {

struct CommandResult {
  std::string output;
  std::string failure;  // empty, or words such as "exited with the status 1"
};

// The command gets no input, and shares standard error. It is killed past either limit, or on a stop.
CommandResult run_shell_command(const std::string& command, std::size_t max_output,
                                std::chrono::milliseconds max_time, const Runtime& runtime);

}  // namespace pulsepack
