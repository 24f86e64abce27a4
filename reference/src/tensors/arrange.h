// Giving tensors the files and headers that make them a checkpoint.
#pragma once

#include "tensors/tensor_checkpoint.h"

namespace pulsepack {

// Reads none of the tensors. The result refers to them, and to the files of `arrangement`.
// `exclude` has the globs that a store leaves out, and applies to all but the files that are given by name.
TensorCheckpoint arrange(const TensorViews& tensors, const Arrangement& arrangement, const Runtime& runtime,
                         std::span<const std::string> exclude = {});

}  // namespace pulsepack
