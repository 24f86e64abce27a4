// How much more memory this process can take. A container may allow far less than the machine has.
#pragma once

#include <cstdint>
#include <filesystem>

namespace pulsepack {

// In bytes, without swapping. Cached files count as free, since the kernel drops them when it has to.
std::uint64_t usable_memory(const std::filesystem::path& proc = "/proc",
                            const std::filesystem::path& cgroup_mounts = "/sys/fs/cgroup");

}  // namespace pulsepack
