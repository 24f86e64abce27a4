// What a step takes from a folder that lies beside the tensors, such as a hub snapshot.
#pragma once

#include "checkpoint/local_checkpoint.h"
#include "pulsepack/tensors.h"

namespace pulsepack {

inline constexpr const char* kConfigFile = "config.json";

enum class Safetensors { keep, leave_out };

// Globs for the copies of the weights in `folder`. They would go stale, and some loaders would prefer them.
std::vector<std::string> weights_in(const fs::path& folder, Safetensors safetensors);

// Every folder that gives files to a step is opened here, so that none gets around the store's `exclude`.
// Throws `usage` if the step would lose weights that are another part of the model.
std::shared_ptr<LocalCheckpoint> open_folder(const fs::path& path, Safetensors safetensors,
                                             const Arrangement& arrangement,
                                             std::span<const std::string> exclude, const Runtime& runtime);

}  // namespace pulsepack
