// Whether a folder is one checkpoint, or holds a run's checkpoints (docs/reference/trainers.md).
#pragma once

#include "checkpoint/file_names.h"
#include "trainers/step_name.h"

namespace pulsepack {

// Throws `usage`, with the flag that settles it, if the names leave that open.
bool is_output_folder(const fs::path& path, const StepNames& names, std::span<const std::string> exclude);

// Whether `path` is or holds a file with the role. Gives up after a while, as it may be looking at a dataset.
bool shows(const fs::path& path, FileRole role);

// A folder below `path`, at most three levels down, that holds checkpoints.
std::optional<fs::path> inner_output_folder(const fs::path& path, const StepNames& names);

}  // namespace pulsepack
