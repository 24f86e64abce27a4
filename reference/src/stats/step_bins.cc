#include "stats/step_bins.h"

#include "base/bytes.h"

namespace pulsepack {

std::vector<StepBin> bin_steps(std::span<const StepStats> steps, std::size_t most) {
  const std::size_t length = divide_up(steps.size(), most);
  std::vector<StepBin> bins;
  for (std::size_t first = 0; first < steps.size(); first += length) {
    StepBin bin{steps.subspan(first, std::min(length, steps.size() - first))};
    for (const StepStats& step : bin.steps) {
      bin.count += step.count;
      bin.mean_delta_size += static_cast<double>(step.delta_size) / static_cast<double>(bin.steps.size());
    }
    bins.push_back(bin);
  }
  return bins;
}

}  // namespace pulsepack
