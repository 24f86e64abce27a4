// Finds floats in bytes of no known type, such as the tensors inside a pickle.
#pragma once

#include "codec/block.h"

namespace pulsepack {

// Looks at a small sample. The answer affects only size and speed, and its width divides the block.
ElementFormat guess_format(ByteView block);

}  // namespace pulsepack
