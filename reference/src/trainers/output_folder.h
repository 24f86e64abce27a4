// The folder into which a trainer saves its checkpoints (docs/reference/trainers.md).
#pragma once

#include <map>

#include "trainers/step_name.h"

namespace pulsepack {

struct OutputFolder {
  std::map<Step, fs::path> checkpoints;
  // What a user might take for a checkpoint, each with the reason why it is none.
  std::map<fs::path, std::string> passed_over;
  std::vector<fs::path> temporary;
  std::vector<std::string> excluded;
};

// A folder that does not exist is empty: a trainer may create it only at the first save. Throws `io`.
OutputFolder list_output_folder(const fs::path& folder, const StepNames& names,
                                std::span<const std::string> exclude);

// Whether `path` holds a run's checkpoints, and is not one itself.
bool is_output_folder(const fs::path& path, const StepNames& names, std::span<const std::string> exclude);

// Which of two saves of one step counts: the later of one series. Empty if they are of different series.
std::optional<fs::path> later_save(const fs::path& one, const fs::path& other);

}  // namespace pulsepack
