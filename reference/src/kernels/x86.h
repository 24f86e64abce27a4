// Kernels that need x86 instructions which Highway does not cover.
#pragma once

#include "kernels/sha256_groups.h"

#ifdef __x86_64__
namespace pulsepack {

bool has_sha_instructions();
// For a processor with BMI2. AMD's before Zen 3 take hundreds of cycles.
bool has_fast_pdep();

// These need the SHA instructions and SSE4.1.
void hash_leaves_sha_ni(ByteView bytes, std::span<Digest> out, ByteView upcoming);
void hash_messages_sha_ni(std::span<const ByteView> messages, std::span<Digest> out);
void finish_messages_sha_ni(std::span<const ShaMessage> messages, std::span<Digest> out);

}  // namespace pulsepack
#endif
