// New values for some elements of a block.
#pragma once

#include "kernels/kernel_set.h"

namespace pulsepack {

struct BlockChange {
  ConstIndexList positions;  // distinct, in any order; empty if `values` is the whole block, or nothing
  ByteView values;

  void apply_to(MutableByteView block) const;
};

// The same change with ascending positions, in time that follows their number. `result` is a block that holds
// its values already. What is returned is valid until this thread's next call.
BlockChange ascending(BlockChange change, ByteView result);

}  // namespace pulsepack
