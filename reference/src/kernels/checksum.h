// XXH3, the checksum of blocks.
#pragma once

#include "pulsepack/types.h"

namespace pulsepack {

// XXH3-64 with seed 0, on the widest instruction set that the machine has.
std::uint64_t checksum(ByteView bytes);

}  // namespace pulsepack
