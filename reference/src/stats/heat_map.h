// Sums changes by layer and by stretch of steps, in a table whose size does not follow the run's length.
#pragma once

#include "stats/meter.h"

namespace pulsepack {

// "model.layers.3" for model.layers.3.mlp.up.weight, and "lm_head" for lm_head.weight.
std::string_view layer_of(std::string_view tensor_name);

// Runs of digits compare as numbers, so that layer 10 comes after layer 9.
bool natural_less(std::string_view left, std::string_view right);

class HeatMapBuilder {
 public:
  explicit HeatMapBuilder(std::uint64_t step_count);

  // Once for each of the steps, in order.
  void add(const Snapshot& target, const Comparison& comparison);
  HeatMap finish() const;

 private:
  std::uint64_t step_count_;
  std::uint64_t added_ = 0;
  std::vector<Step> columns_;
  std::map<std::string, std::vector<ChangeCount>, std::less<>> layers_;
};

}  // namespace pulsepack
