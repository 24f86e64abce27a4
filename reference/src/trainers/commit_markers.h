// The files by which trainers say that a save is finished (docs/reference/trainers.md).
#pragma once

#include <chrono>

#include "trainers/trainer_save.h"

namespace pulsepack {

constexpr std::string_view kTrainerState = "trainer_state.json";

// What shows that the trainer has not finished the save. A missing file that `exclude` names shows nothing.
// `had_trainer_state` says that an earlier step has the Hugging Face Trainer's marker.
std::optional<std::string> unfinished_because(const TrainerSave& save, bool had_trainer_state,
                                              std::span<const std::string> exclude);

// The file that vouches for the whole save, if the trainer writes a known one.
std::optional<fs::path> commit_marker(const TrainerSave& save);

// The file beside the steps' folders that names the last whole one.
std::optional<fs::path> tracker_of(const TrainerSave& save);

// A file that was written after the marker which should follow it, so that the marker may be left from an
// earlier save. Gives the reason for a message.
std::optional<std::string> newer_than_marker(const TrainerSave& save, const std::optional<fs::path>& marker,
                                             std::chrono::nanoseconds by_more_than = {});

// The first bytes of a regular file. Empty if there is none.
std::string start_of_file(const fs::path& path, std::uint64_t most);

}  // namespace pulsepack
