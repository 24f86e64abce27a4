// Asking the kernel whether a file is still being written.
#pragma once

#include "base/file.h"

namespace pulsepack {

// Uses a file lease. False if it cannot tell: on a network file system, or for another user's file.
bool is_open_for_writing(const fs::path& path);

}  // namespace pulsepack
