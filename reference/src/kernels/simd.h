// The kernels that Highway compiles for each instruction set.
#pragma once

#include <vector>

#include "kernels/kernel_set.h"

namespace pulsepack {

// Those that this machine can run, fastest first.
std::vector<KernelSet> simd_kernels();

}  // namespace pulsepack
