// Kernels that need x86 instructions which Highway does not cover.
#pragma once

#include "base/bytes.h"

#ifdef __x86_64__
namespace pulsepack {

bool has_sha_instructions();

// Needs the SHA instructions and SSE4.1.
void hash_leaves_sha_ni(ByteView bytes, std::span<Digest> out);

// Needs AVX2.
std::uint64_t checksum_avx2(ByteView bytes);

}  // namespace pulsepack
#endif
