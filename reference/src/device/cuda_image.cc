#include "device/cuda_device.h"

#ifdef PULSEPACK_CUDA_IMAGE
asm(".pushsection .rodata\n.balign 16\npulsepack_cuda_image:\n.incbin \"" PULSEPACK_CUDA_IMAGE
    "\"\n.popsection");
extern "C" [[gnu::visibility("hidden")]] const char pulsepack_cuda_image;

const void* pulsepack::cuda_kernel_image() { return &pulsepack_cuda_image; }
#else
const void* pulsepack::cuda_kernel_image() { return nullptr; }
#endif
