// The kernels in plain C++: the fallback for any machine, and the twins that the others are tested against.
#pragma once

#include "kernels/kernel_set.h"

namespace pulsepack {

const KernelSet& portable_kernels();

}  // namespace pulsepack
