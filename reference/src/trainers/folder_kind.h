// Whether a folder is one checkpoint, or holds a run's checkpoints (docs/reference/trainers.md).
#pragma once

#include "trainers/step_name.h"

namespace pulsepack {

// Throws `usage` if the names allow both answers.
bool is_output_folder(const fs::path& path, const StepNames& names, std::span<const std::string> exclude);

// Whether `path` is or holds a file with the role. Stops after 2,000 entries, since it may be a dataset.
bool has_file_with_role(const fs::path& path, FileRole role);

// A folder below `path`, at most three levels down, that holds checkpoints.
std::optional<fs::path> inner_output_folder(const fs::path& path, const StepNames& names);

}  // namespace pulsepack
