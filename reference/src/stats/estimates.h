// Estimates sync and cold-start times from measured sizes and coding times (docs/reference/stats.md).
#pragma once

#include "pulsepack/stats.h"

namespace pulsepack {

// Throws `usage` for a value out of range. Within the ranges, every estimate is finite.
void check_stats_options(const StatsOptions& options);

double sync_seconds(const CodingCost& cost, double bits_per_second);
double utilisation(const CodingCost& cost, double bits_per_second, double step_seconds);

// `encodings` have their names and costs filled in, with the default first. `replayed_share` is the part of a
// default delta that needs its base.
Estimates make_estimates(std::vector<EncodingEstimate> encodings, const CodingCost& anchor,
                         const CodingCost& whole_checkpoint, double replayed_share,
                         const Assumptions& assumptions);

}  // namespace pulsepack
