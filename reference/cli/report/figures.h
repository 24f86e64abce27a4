// The page's figures, as HTML. Each is empty where there is nothing to draw.
#pragma once

#include "pulsepack/stats.h"

namespace pulsepack::cli {

// Changed elements, and bits per change.
std::string step_figures(const Stats& stats);
std::string window_figure(const Stats& stats);
std::string tensor_figure(const Stats& stats);
// The change rate, and the share of weights.
std::string magnitude_figures(const Stats& stats);

// Latency, and utilisation.
std::string sync_figures(const Stats& stats);
// Cold start, and storage.
std::string anchor_figures(const Stats& stats);

std::string heat_map_figure(const Stats& stats);
std::string chain_figure(const Stats& stats);

}  // namespace pulsepack::cli
