// Keeping private keys out of steps and delta files.
#pragma once

#include "base/bytes.h"

namespace pulsepack {

// How much of a file is searched. A key file fits the first limit. The second is for logs and other text,
// into which a key may have been printed.
inline constexpr std::uint64_t kSearchedForKeys = 64 * kKiB;
inline constexpr std::uint64_t kTextSearchedForKeys = 64 * kMiB;

bool is_text(ByteView start);

// Throws `bad_checkpoint` if the start of a file holds a private key as PEM text, even inside JSON or other
// text.
void refuse_private_key(std::string_view file, ByteView contents);

}  // namespace pulsepack
