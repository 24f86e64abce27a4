// The one module of CUDA kernels. It is embedded in the library, and loaded by the driver.
#include "device/changes.cuh"
#include "device/digests.cuh"
#include "device/gather.cuh"
