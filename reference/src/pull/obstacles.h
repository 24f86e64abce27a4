// Finds the user's files and links that a commit would have to destroy or write through.
#pragma once

#include "pull/pull_folder.h"

namespace pulsepack {

// The directories around a checkpoint's path, outermost first: "a" and "a/b" for "a/b/c".
std::vector<std::string> parents_of(const std::string& path);

// Whether all parents of `path` are real directories, and none is a symbolic link.
bool has_real_parents(const fs::path& directory, const std::string& path);

// Throws `usage` if the commit would destroy or write through something that `pull` does not own. A commit
// that is half done never causes that.
void check_no_obstacles(const fs::path& directory, const CommitPlan& plan);

[[noreturn]] void fail_obstacle(const fs::path& obstacle, const std::string& needed, Step step);

}  // namespace pulsepack
