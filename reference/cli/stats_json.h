// The JSON of `stats`, as docs/reference/stats.md lists it.
#pragma once

#include "console.h"
#include "pulsepack/stats.h"

namespace pulsepack::cli {

Json stats_json(const Stats& stats);

}  // namespace pulsepack::cli
