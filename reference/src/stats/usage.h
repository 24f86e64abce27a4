// What a store saves against the raw checkpoints, by kind of file.
#pragma once

#include "chain/chain_view.h"
#include "pulsepack/stats.h"

namespace pulsepack {

// The steps from `options.from` to `options.to`, abandoned ones too.
std::vector<StepRecord> records_in_range(const ChainView& view, const StatsOptions& options);

// Covers the same steps.
Usage measure_usage(const ChainView& view, const StatsOptions& options, const Runtime& runtime);

}  // namespace pulsepack
