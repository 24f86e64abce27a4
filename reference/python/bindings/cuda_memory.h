// Copies between host memory and an NVIDIA GPU that need no GIL, and wait for none of the program's kernels.
// The driver is loaded at the first copy, so nothing of CUDA is needed to build.
#pragma once

#include "pulsepack/tensors.h"

namespace pulsepack::python {

struct CudaPlace {
  int device = 0;
  std::uint64_t address = 0;
};

// Both return when the copy is done, and may be called from many threads at once.
void read_from_cuda(CudaPlace place, MutableByteView out);
void write_to_cuda(CudaPlace place, ByteView bytes);

}  // namespace pulsepack::python
