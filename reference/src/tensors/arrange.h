// Giving tensors the files and headers that make them a checkpoint.
#pragma once

#include "tensors/tensor_checkpoint.h"

namespace pulsepack {

// Reads none of the tensors. The result refers to them, and to the files of `arrangement`.
TensorCheckpoint arrange(const TensorViews& tensors, const Arrangement& arrangement, const Runtime& runtime);

}  // namespace pulsepack
