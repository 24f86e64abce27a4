// Says why a run is hardly sparse, if it is.
#pragma once

#include "pulsepack/stats.h"

namespace pulsepack {

// `file_payloads` has the payload bytes of each opaque file, by path, summed like the tensors'.
std::vector<StatsWarning> diagnose(const Stats& stats,
                                   const std::map<std::string, std::uint64_t>& file_payloads);

}  // namespace pulsepack
