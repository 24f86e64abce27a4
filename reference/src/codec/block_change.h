// New values for some elements of a block.
#pragma once

#include "kernels/kernel_set.h"

namespace pulsepack {

struct BlockChange {
  ConstIndexList positions;  // distinct, in any order; empty if `values` is the whole block, or nothing
  ByteView values;

  // Whether the change lists elements of this width, in fewer bytes than the block would take.
  bool is_sparse(unsigned width, std::size_t block_size) const {
    return values.size() == positions.size() * width && positions.size_bytes() + values.size() < block_size;
  }
  void apply_to(MutableByteView block) const;
};

// The same change with ascending positions, in time proportional to their number. `result` is a block that
// holds its values already. What is returned is valid until this thread's next call.
BlockChange ascending(BlockChange change, ByteView result);

}  // namespace pulsepack
