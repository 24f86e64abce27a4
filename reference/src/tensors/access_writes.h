// Writing changes to the tensors that only a TensorAccess reaches.
#pragma once

#include "pipeline/block_pass.h"
#include "pipeline/change_set.h"
#include "tensors/tensor_checkpoint.h"

namespace pulsepack {

// `blocks` ascend, and those in host memory are passed over. The sparse changes of neighbouring blocks go in
// one call, because on a GPU each call costs transfers and a kernel launch.
void write_through_accesses(const TensorCheckpoint& tensors, const ChangeSet& changes,
                            std::span<const std::uint64_t> blocks, Workers& workers);

}  // namespace pulsepack
