// What `stats` prints. docs/reference/stats.md describes each form.
#pragma once

#include "console.h"
#include "pulsepack/stats.h"

namespace pulsepack::cli {

// For a terminal, without the warnings or a final newline.
std::string stats_text(const Stats& stats);
// One page with no script, which loads nothing.
std::string stats_html(const Stats& stats);
Json stats_json(const Stats& stats);

}  // namespace pulsepack::cli
