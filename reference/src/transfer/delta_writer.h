// Writes the delta file between two checkpoints (spec/delta-file.md).
#pragma once

#include "pulsepack/delta_file.h"
#include "transfer/block_pass.h"

namespace pulsepack {

DeltaSummary write_delta(Checkpoint& base, Checkpoint& target, bool single_file, const DiffOptions& options,
                         Workers& workers, const ByteSink& sink);

}  // namespace pulsepack
