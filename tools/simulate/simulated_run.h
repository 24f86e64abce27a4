// Adam on the FP32 master weights of a small transformer, driven by seeded random gradients.
#pragma once

#include <random>

#include "base/file.h"
#include "format/layout.h"

namespace pulsepack {

class SimulatedRun {
 public:
  SimulatedRun();

  std::size_t weight_count() const { return weights_.size(); }

  // Takes one optimizer step. Returns how many weights have other bits in BF16 after it.
  std::uint64_t step();

  // Writes model.safetensors, in BF16, and config.json. Refuses to replace either.
  void save(const fs::path& directory) const;

 private:
  struct Weight {
    float master;
    float mean_gradient;
    float first_moment;
    float second_moment;
  };

  float noise();

  std::mt19937_64 random_{1};
  std::vector<TensorEntry> tensors_;
  std::vector<Weight> weights_;  // in the order of the file
};

}  // namespace pulsepack
