// A mirror's chain is its source's, so the mirror keeps its own encryption and storage class beside it
// (spec/features.md).
#pragma once

#include "format/chain.h"
#include "repository/repository.h"

namespace pulsepack {

// Makes a store that may be a mirror write as `chain` says, except where it has settings of its own. `chain`
// is null if there is none.
void adopt_run_settings(const Repository& repository, const Chain* chain);

// Adds the options of the mirror's URL to its own settings.
void keep_mirror_settings(const Repository& mirror);

}  // namespace pulsepack
