// The folder into which a trainer saves its checkpoints (docs/reference/trainers.md).
#pragma once

#include <map>

#include "trainers/step_name.h"
#include "trainers/trainer_save.h"

namespace pulsepack {

struct FoundSave {
  enum class Kind {
    checkpoint,
    final_model,  // the folder's own model, or one whose name says that it is the final one
    last,         // such as last.ckpt, which the trainer writes over until the run ends
    unplaced,     // other weights without a step
  };

  Kind kind = Kind::checkpoint;
  SavePlace place;
  StepName name;
};

struct OutputFolder {
  // The checkpoints by step, and then the rest.
  std::vector<FoundSave> saves;
  // What a user might take for a checkpoint, each with the reason why it is not one.
  std::map<fs::path, std::string> passed_over;
  std::vector<fs::path> temporary;
  std::vector<std::string> excluded;
};

// Whether a folder holds a run's checkpoints, or is one. Throws `usage` if the names allow both answers.
bool is_output_folder(const fs::path& path, const StepNames& names, std::span<const std::string> exclude);

// Whether `path` is or holds a file with the role. Stops after 2,000 entries, since it may be a dataset.
bool has_file_with_role(const fs::path& path, FileRole role);

// A folder below `path`, at most three levels down, that holds checkpoints.
std::optional<fs::path> inner_output_folder(const fs::path& path, const StepNames& names);

// A folder that does not exist is empty: a trainer may create it only at the first save. Throws `io`.
OutputFolder list_output_folder(const fs::path& folder, const StepNames& names,
                                std::span<const std::string> exclude);

// The later of two saves of one step. Empty if they are in different folders or of different lineages.
std::optional<fs::path> later_save(const fs::path& one, const fs::path& other);

}  // namespace pulsepack
