// Keeping another run's checkpoints out of a store (docs/reference/trainers.md).
#pragma once

#include <list>

#include "publish/run_history.h"

namespace pulsepack {

// Why the save is not of the model that the store has around `step`.
std::optional<std::string> other_run_because(RunHistory& history, const TrackedSave& tracked,
                                             const Layout& layout, Step step);

// Checkpoints from a folder that the store does not know may carry its run on. They go among its steps, or
// take their place, only if they are shown or said to be of that run. Otherwise this throws `conflict`.
// Returns whether the folder is known to be the run's.
bool check_same_run(RunHistory& history, std::list<TrackedSave>& saves, const fs::path& folder,
                    const StepOptions& options);

}  // namespace pulsepack
