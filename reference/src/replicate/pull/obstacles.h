// What in a directory stands in the way of a commit.
#pragma once

#include "replicate/pull/pull_folder.h"

namespace pulsepack {

// The directories around a checkpoint's path, outermost first: "a" and "a/b" for "a/b/c".
std::vector<std::string> parents_of(const std::string& path);

// Whether the way to `path` leads through real directories only, and so through no link.
bool has_real_parents(const fs::path& directory, const std::string& path);

// Throws `usage` if the commit would have to destroy or write through something that is not `pull`'s. Also
// accepts every state that the commit passes through.
void check_no_obstacles(const fs::path& directory, const CommitPlan& plan);

[[noreturn]] void fail_obstacle(const fs::path& obstacle, const std::string& needed, Step step);

}  // namespace pulsepack
