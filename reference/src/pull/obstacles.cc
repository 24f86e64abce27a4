#include "pull/obstacles.h"

#include <algorithm>

#include "base/fail.h"
#include "base/text.h"
#include "pulsepack/advice.h"

namespace pulsepack {
namespace {

struct ObstacleSearch {
  const fs::path& directory;
  const CommitPlan& plan;
  const std::string& needed;

  void check_stale_file(const std::string& path) const {
    const OwnedFile* stale = find_owned(plan.stale, path);
    if (stale == nullptr || stale->is_directory) fail_obstacle(directory / path, needed, plan.next.step);
  }

  // Returns whether `path` is a directory. Throws if it is a file that the commit will not remove.
  bool check_directory(const std::string& path) const {
    const fs::file_type type = type_at(directory / path);
    if (type != fs::file_type::directory && type != fs::file_type::not_found) check_stale_file(path);
    return type == fs::file_type::directory;
  }

  // NOLINTNEXTLINE(misc-no-recursion): as deep as the system lets a path be
  void check_only_stale_inside(const std::string& path) const {
    for (const fs::path& entry : entries_of(directory / path)) {
      const std::string inner = path + '/' + entry.filename().native();
      if (check_directory(inner)) check_only_stale_inside(inner);
    }
  }
};

}  // namespace

std::vector<std::string> parents_of(const std::string& path) {
  std::vector<std::string> parents;
  for (std::size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1))
    parents.push_back(path.substr(0, end));
  return parents;
}

bool has_real_parents(const fs::path& directory, const std::string& path) {
  return std::ranges::all_of(parents_of(path), [&](const std::string& parent) {
    return type_at(directory / parent) == fs::file_type::directory;
  });
}

void check_no_obstacles(const fs::path& directory, const CommitPlan& plan) {
  for (const OwnedFile& file : plan.next.files) {
    const ObstacleSearch search{directory, plan, file.path};
    if (!std::ranges::all_of(parents_of(file.path),
                             [&](const std::string& parent) { return search.check_directory(parent); })) {
      continue;
    }
    if (file.is_directory) {
      search.check_directory(file.path);
    } else if (type_at(directory / file.path) == fs::file_type::directory) {
      search.check_only_stale_inside(file.path);
    }
  }
}

void fail_obstacle(const fs::path& obstacle, const std::string& needed, Step step) {
  fail(ErrorClass::usage, {Advice::move_away, Advice::exclude_from_pull},
       "{} is a {} that pull did not put there, and it is in the way of {} of step {}",
       quote(obstacle.native()), type_at(obstacle) == fs::file_type::symlink ? "link" : "file", quote(needed),
       number_of(step));
}

}  // namespace pulsepack
