// Writing changes to the tensors that only a TensorAccess reaches.
#pragma once

#include "memory/change_log.h"
#include "memory/tensor_checkpoint.h"
#include "transfer/block_pass.h"

namespace pulsepack {

// `blocks` ascend, and those in host memory are passed over. The sparse changes of neighbouring blocks go in
// one call, because on a GPU each call costs transfers and a kernel launch.
void write_through_accesses(const TensorCheckpoint& tensors, const ChangeLog& log,
                            std::span<const std::uint64_t> blocks, Workers& workers);

}  // namespace pulsepack
