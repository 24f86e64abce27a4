// Telling from a checkpoint's shard indexes and file names that it is not all there.
#pragma once

#include "checkpoint/directory_scan.h"
#include "checkpoint/file_names.h"
#include "pulsepack/options.h"

namespace pulsepack {

// Throws `bad_checkpoint` if an index does not parse or names an absent shard, or if a numbered set of shards
// lacks one, unless `options` say that this is meant. `entries` ascend by path.
void check_shards(std::span<const ScannedEntry> entries, const InputOptions& options);

}  // namespace pulsepack
