// Carrying out a journal. The caller holds the commit lock.
#pragma once

#include "pipeline/block_pass.h"
#include "pull/pull_folder.h"

namespace pulsepack {

// Does the checks and copies that may fail while the directory is still whole. Then renames the prepared
// journal, which starts the commit.
void begin_commit(const PullFolder& folder, const CommitPlan& plan);

// Applies the journal from any point of a commit to its end, and ignores cancellation. Throws `corrupt` if
// the journal or a patched file is damaged; the directory then stays torn.
CurrentRecord redo_journal(const PullFolder& folder, Workers& workers);

}  // namespace pulsepack
