// xxHash's own code, compiled for AVX2: not every build of its library has the run-time dispatcher.
#include "kernels/x86.h"

#ifdef __x86_64__
#include <hwy/base.h>
#include <immintrin.h>

#include <cassert>
#include <climits>
#include <cstdlib>
#include <cstring>

HWY_PUSH_ATTRIBUTES("avx2")
#define XXH_VECTOR 2  // XXH_AVX2
#include "kernels/xxh3.h"
HWY_POP_ATTRIBUTES

namespace pulsepack {

void use_avx2_checksums(KernelSet& set) {
  set.checksum = xxh3;
  set.checksum_in_step = xxh3_in_step;
}

}  // namespace pulsepack
#endif
