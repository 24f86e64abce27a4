// Giving tensors the files and headers that make them a checkpoint.
#pragma once

#include "tensors/tensor_checkpoint.h"

namespace pulsepack {

// The file of each tensor of a checkpoint that is to be `Arrangement::like`, by memory_name().
std::map<std::string, std::string> tensors_of_base(const std::filesystem::path& base);

// Reads none of the tensors. The result refers to them, and to the files of `arrangement`.
// `exclude` has the globs that a store leaves out. It does not apply to files that are given by name.
TensorCheckpoint arrange(const TensorViews& tensors, const Arrangement& arrangement, const Runtime& runtime,
                         std::span<const std::string> exclude = {});

}  // namespace pulsepack
