#include "base/usable_memory.h"

#include <algorithm>
#include <fstream>
#include <limits>

#include "base/bytes.h"
#include "base/control_groups.h"

namespace pulsepack {
namespace {

// The number after `name` in a file of such lines, or without a name the file's only number.
std::optional<std::uint64_t> number_in(const fs::path& path, std::string_view name = {}) {
  std::ifstream file(path);
  for (std::string word; !name.empty() && file >> word && word != name;)
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  std::uint64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// Version 2 writes "max" for no limit, and version 1 a huge number.
std::uint64_t room_in_group(const fs::path& group) {
  std::uint64_t limit = UINT64_MAX;
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"})
    limit = std::min(limit, number_in(group / name).value_or(UINT64_MAX));
  const std::optional<std::uint64_t> in_version_1 = number_in(group / "memory.usage_in_bytes");
  std::uint64_t used = in_version_1.value_or(number_in(group / "memory.current").value_or(0));
  for (const std::string name : {"active_file", "inactive_file"})
    used -=
        std::min(used, number_in(group / "memory.stat", in_version_1 ? "total_" + name : name).value_or(0));
  return limit - std::min(limit, used);
}

}  // namespace

std::uint64_t usable_memory(const fs::path& proc, const fs::path& cgroup_mounts) {
  std::uint64_t room = number_in(proc / "meminfo", "MemAvailable:").value_or(0) * kKiB;
  for (const fs::path& group : control_groups(proc / "self/cgroup", cgroup_mounts, "memory"))
    room = std::min(room, room_in_group(group));
  return room;
}

}  // namespace pulsepack
