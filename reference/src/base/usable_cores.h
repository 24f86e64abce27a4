// How many cores this process can keep busy. A container or a job scheduler may allow far fewer than the
// machine has.
#pragma once

#include <filesystem>
#include <optional>

namespace pulsepack {

// The smaller of the affinity mask and the CPU quota.
unsigned usable_cores();

// The tightest quota, in cores and rounded up, of the control groups that the file `membership` names and of
// their ancestors. `mounts` is where the groups are, in version 1 or 2.
std::optional<unsigned> cgroup_quota(const std::filesystem::path& membership,
                                     const std::filesystem::path& mounts);

}  // namespace pulsepack
