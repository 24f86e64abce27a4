// Whether a copy may replace the destination's chain (spec/mirrors.md).
#pragma once

#include "repository/chain_view.h"

namespace pulsepack {

// Throws `rollback` or `untrusted` unless the source's chain, `current`, continues the destination's, `old`.
void check_continues(const ChainView& old, const ChainView& current);

// A later epoch may have been recovered from a stale mirror. Throws `rollback` if the destination would
// lose a step or a tag that the source did not drop on purpose. `beyond` are the destination's records that
// `current` lacks.
void check_recovery_saw_all(const ChainView& old, const ChainView& current,
                            std::span<const StepRecord> beyond, bool deletes);

}  // namespace pulsepack
