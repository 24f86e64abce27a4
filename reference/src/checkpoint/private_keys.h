// Keeping private keys out of steps and delta files.
#pragma once

#include "base/bytes.h"

namespace pulsepack {

// No key file that pulsepack reads is larger.
inline constexpr std::uint64_t kSearchedForKeys = 64 * kKiB;

// Throws `bad_checkpoint` if the first kSearchedForKeys bytes of a file hold a private key as PEM text, even
// inside JSON or other text.
void refuse_private_key(std::string_view file, ByteView contents);

}  // namespace pulsepack
