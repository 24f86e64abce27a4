// NVIDIA's GPUs, in the primary context, which PyTorch and other users of the CUDA runtime share.
#pragma once

#include "device/device.h"

namespace pulsepack {

// Throws `io` if there is no driver, or no such GPU.
Device& cuda_device(int ordinal);

// Waits for the work that is queued on that CUstream, or else on all of them.
void wait_for_cuda(int ordinal, std::optional<std::uintptr_t> stream);

// The compiled kernels. Null in a build without nvcc.
const void* cuda_kernel_image();

}  // namespace pulsepack
