// xxHash's own code, compiled for AVX2: not every build of its library has the run-time dispatcher.
#include "kernels/x86.h"

#ifdef __x86_64__
#include <hwy/base.h>
#include <immintrin.h>

#include <cassert>
#include <cstdlib>

HWY_PUSH_ATTRIBUTES("avx2")
#define XXH_INLINE_ALL
#define XXH_VECTOR 2  // XXH_AVX2
#include <xxhash.h>
HWY_POP_ATTRIBUTES

namespace pulsepack {

std::uint64_t checksum_avx2(ByteView bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace pulsepack
#endif
