#include "base/usable_cores.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <string>
#include <thread>

#include "base/control_groups.h"

namespace pulsepack {
namespace {

// No limit is written as "max" in version 2, and as -1 in version 1.
std::optional<unsigned> quota_of_group(const fs::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<unsigned>(std::min<std::int64_t>((quota - 1) / period + 1, UINT16_MAX));
}

unsigned cores_in_affinity_mask() {
  std::array<cpu_set_t, 8> mask{};  // one set holds only 1024 cores
  if (::sched_getaffinity(0, sizeof(mask), mask.data()) == 0) return CPU_COUNT_S(sizeof(mask), mask.data());
  return std::max(1U, std::thread::hardware_concurrency());
}

}  // namespace

std::optional<unsigned> cgroup_quota(const fs::path& membership, const fs::path& mounts) {
  std::optional<unsigned> tightest;
  for (const fs::path& group : control_groups(membership, mounts, "cpu")) {
    const std::optional<unsigned> quota = quota_of_group(group);
    if (quota && (!tightest || *quota < *tightest)) tightest = quota;
  }
  return tightest;
}

unsigned usable_cores() {
  static const std::optional<unsigned> quota = cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup");
  return std::min(cores_in_affinity_mask(), quota.value_or(UINT32_MAX));
}

}  // namespace pulsepack
