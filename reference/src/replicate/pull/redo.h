// Carrying out a journal. The caller holds the commit lock.
#pragma once

#include "replicate/pull/pull_folder.h"
#include "transfer/block_pass.h"

namespace pulsepack {

// Does what may still fail with the directory whole, and then makes the prepared journal the real one.
void begin_commit(const PullFolder& folder, const CommitPlan& plan);

// Takes the directory from any point of the commit to its end, and ignores requests to stop. Throws `corrupt`
// if the journal, or a file that it builds on, is damaged. The directory then stays torn.
HeldRecord redo_journal(const PullFolder& folder, Workers& workers);

}  // namespace pulsepack
