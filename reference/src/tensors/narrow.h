// F32 master weights, seen as BF16.
#pragma once

#include "pulsepack/tensors.h"

namespace pulsepack {

// Rounds to nearest even as it is read. Every NaN becomes 0x7FC0.
TensorView narrowed_to_bf16(const TensorView& f32);

}  // namespace pulsepack
