// The control groups through which a container or a job scheduler limits this process.
#pragma once

#include <string>

#include "base/file.h"

namespace pulsepack {

// The folders of the groups that the file `membership` names for a controller, and of their ancestors.
// `mounts` is where the groups are, in version 1 or 2. Some of the folders may not exist.
std::vector<fs::path> control_groups(const fs::path& membership, const fs::path& mounts,
                                     const std::string& controller);

}  // namespace pulsepack
