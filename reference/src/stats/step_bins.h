// Groups a long run's steps, so that a table or a plot of them stays small.
#pragma once

#include "pulsepack/stats.h"

namespace pulsepack {

struct StepBin {
  std::span<const StepStats> steps;  // never empty
  ChangeCount count;
  double mean_delta_size = 0;
};

// At most `most` bins, of one length but for the last.
std::vector<StepBin> bin_steps(std::span<const StepStats> steps, std::size_t most);

}  // namespace pulsepack
