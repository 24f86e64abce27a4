// Writes the delta file between two checkpoints (spec/delta-file.md).
#pragma once

#include "pipeline/block_pass.h"
#include "pulsepack/delta_file.h"

namespace pulsepack {

DeltaSummary write_delta(Checkpoint& base, Checkpoint& target, bool single_file, const DiffOptions& options,
                         Workers& workers, const ByteSink& sink);

}  // namespace pulsepack
