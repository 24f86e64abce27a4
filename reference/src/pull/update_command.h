// Running the user's command after a commit.
#pragma once

#include "base/file.h"
#include "pulsepack/pull.h"

namespace pulsepack {

// Waits for the command, and throws `io` unless it succeeds. On a request to stop it ends the command and
// throws `cancelled`. The command has no input, and its output goes to standard error.
void run_update_command(const std::string& command, const fs::path& directory, const PulledStep& step,
                        const Runtime& runtime);

}  // namespace pulsepack
