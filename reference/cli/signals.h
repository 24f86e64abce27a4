// Turns signals into orderly stops and errors.
#pragma once

#include <stop_token>

namespace pulsepack::cli {

// The first SIGINT or SIGTERM requests a stop, and a second ends the process. A closed pipe and a file size
// limit become write errors. Child processes inherit none of this. Call it once.
std::stop_token stop_on_signals();

}  // namespace pulsepack::cli
