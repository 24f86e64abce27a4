#include "base/control_groups.h"

#include <fstream>

namespace pulsepack {

std::vector<fs::path> control_groups(const fs::path& membership, const fs::path& mounts,
                                     const std::string& controller) {
  std::vector<fs::path> groups;
  std::ifstream lines(membership);
  // Each line is ID:CONTROLLERS:PATH, and version 2 names no controller.
  for (std::string id, controllers, path;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    // A container often sees its own group at the root, under a path that does not exist for it.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      groups.push_back(mounts / (controllers.empty() ? "" : controller) / group);
      if (group.empty()) break;
    }
  }
  return groups;
}

}  // namespace pulsepack
