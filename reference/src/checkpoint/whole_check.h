// Refusing a checkpoint whose files show that they are not all there.
#pragma once

#include "checkpoint/containers.h"
#include "checkpoint/directory_scan.h"
#include "pulsepack/options.h"

namespace pulsepack {

// Throws `bad_checkpoint` if a file is cut off, or if DCP's metadata names one that is absent, unless
// `options` say that this is meant. `entries` ascend by path, and `open` takes a position among them.
// Safetensors files are left to their own parser.
void check_files_are_whole(std::span<const ScannedEntry> entries, const InputOptions& options,
                           bool is_single_file, const std::function<ContainerFile(std::uint32_t)>& open);

}  // namespace pulsepack
