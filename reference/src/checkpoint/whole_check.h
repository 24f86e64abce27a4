// Refusing a checkpoint whose files show that they are not all there.
#pragma once

#include "checkpoint/containers.h"
#include "checkpoint/directory_scan.h"
#include "pulsepack/options.h"

namespace pulsepack {

// Throws `bad_checkpoint` if a file is cut off, or if a shard index, a numbered set or DCP's metadata calls
// for a file that is absent. Returns the absent files that `options.exclude` excuses. `entries` ascend by
// path, and `open` takes a position among them. Safetensors files are left to their own parser.
std::vector<std::string> check_is_whole(std::span<const ScannedEntry> entries, const InputOptions& options,
                                        bool is_single_file,
                                        const std::function<const ContainerFile&(std::uint32_t)>& open);

}  // namespace pulsepack
