// The files by which trainers say that a save is finished (docs/reference/trainers.md).
#pragma once

#include <chrono>

#include "trainers/trainer_save.h"

namespace pulsepack {

constexpr std::string_view kTrainerState = "trainer_state.json";

struct UnfinishedSign {
  std::string file;  // to exclude this file waives the sign
  std::string reason;
};

// `had_trainer_state` says that an earlier step has the Hugging Face Trainer's marker.
std::vector<UnfinishedSign> unfinished_signs(const TrainerSave& save, bool had_trainer_state);
// The reason of the first sign that `exclude` does not waive. A temporary name cannot be waived.
std::optional<std::string> unfinished_because(const TrainerSave& save, bool had_trainer_state,
                                              std::span<const std::string> exclude);

// The file that the trainer wrote last to mark this save as finished, if it is of a known kind.
std::optional<fs::path> commit_marker(const TrainerSave& save);

// The file beside the steps' folders that names the last whole one.
std::optional<fs::path> tracker_of(const TrainerSave& save);

// Names a file that was written after the marker. The marker may then be left from an earlier save.
std::optional<std::string> newer_than_marker(const TrainerSave& save, const std::optional<fs::path>& marker,
                                             std::chrono::nanoseconds by_more_than = {});

// The first bytes of a regular file. Empty if there is none.
std::string start_of_file(const fs::path& path, std::uint64_t most);

// Lists each output folder once, however many of its saves are asked about.
class TrainerFolders {
 public:
  // Whether the save lacks trainer_state.json, and an earlier checkpoint beside it has that file.
  bool follows_trainer_checkpoint(const TrainerSave& save);

 private:
  std::map<fs::path, std::uint64_t> lowest_steps_;  // of the checkpoints that have it
};

}  // namespace pulsepack
