// Asking the kernel whether a file is still being written.
#pragma once

#include "base/file.h"

namespace pulsepack {

// True only if the kernel shows it. That takes a local file system, and a file of our own or root's rights.
bool is_open_for_writing(const fs::path& path);

}  // namespace pulsepack
