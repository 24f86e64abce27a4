// Finds the user's files, links and weights that a commit would have to destroy or write through.
#pragma once

#include "pipeline/block_pass.h"
#include "pull/pull_folder.h"
#include "repository/chain_view.h"

namespace pulsepack {

// The directories around a checkpoint's path, outermost first: "a" and "a/b" for "a/b/c".
std::vector<std::string> parents_of(const std::string& path);

// Whether all parents of `path` are real directories, and none is a symbolic link.
bool has_real_parents(const fs::path& directory, const std::string& path);

// Throws `usage` if the commit would destroy or write through something that `pull` does not own. A commit
// that is half done never causes that.
void check_no_obstacles(const fs::path& directory, const CommitPlan& plan);

[[noreturn]] void fail_obstacle(const fs::path& obstacle, const std::string& needed, Step step);

// Throws `usage` if the directory holds another checkpoint. That is so if `target` would overwrite weights
// that no kept step has, or if nearly all weights in the directory are of no kept step. Changes nothing.
void refuse_other_checkpoint(const fs::path& directory, const ChainView& view, const StepRecord& target,
                             const PullerOptions& options, Workers& workers);

// The same for a directory that was pulled as the step `current`. It throws only if all the weights have
// been replaced since, because `pull` repairs mere damage.
void refuse_replaced_copy(const PullFolder& folder, const CurrentRecord& current,
                          const StepContents& contents, const ChainView& view, const PullerOptions& options,
                          Workers& workers);

}  // namespace pulsepack
