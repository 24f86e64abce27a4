// Adding deltas that span several steps.
#pragma once

#include <mutex>

#include "chain/chain_writer.h"
#include "pipeline/block_pass.h"
#include "pulsepack/compact.h"

namespace pulsepack {

struct Merge {
  Serial base = 0;
  Serial target = 0;
};

// Rebuilds the steps from the store, and adds the deltas in one commit. Leaves out those that are there
// already, or would save too little. A merge may build on those before it. The commit holds `commit_mutex`,
// if there is one.
std::vector<MergedDelta> merge_deltas(const ChainView& chain, std::span<const Merge> merges,
                                      ChainWriter& writer, const EncodingOptions& encoding, Workers& workers,
                                      std::mutex* commit_mutex = nullptr);

}  // namespace pulsepack
