// Small sets of FP32 tensors for the tests of PULSELoCo.
#pragma once

#include <algorithm>
#include <random>

#include "pulsepack/loco.h"
#include "support/helpers.h"

namespace pulsepack::test {

// Three tensors, one of them empty, that are views of one vector.
struct Model {
  std::vector<float> values;

  explicit Model(std::size_t size = 1003, float deviation = 0, unsigned seed = 0) : values(size) {
    if (deviation > 0) wander(deviation, seed);
  }

  void wander(float deviation, unsigned seed) {
    std::mt19937 random(seed);
    std::normal_distribution<float> normal(0, deviation);
    for (float& value : values) value += normal(random);
  }

  Model wandered(float deviation, unsigned seed) const {
    Model copy = *this;
    copy.wander(deviation, seed);
    return copy;
  }

  loco::Tensors tensors() {
    const std::span<float> all(values);
    return {{"w", {all.size() - 3}, all.subspan(3)}, {"empty", {0, 2}, {}}, {"b", {1, 3}, all.first(3)}};
  }

  // Bit for bit.
  bool operator==(const Model& other) const {
    return std::ranges::equal(std::as_bytes(std::span(values)), std::as_bytes(std::span(other.values)));
  }
};

}  // namespace pulsepack::test
