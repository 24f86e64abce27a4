#include "step.h"

namespace pulsepack::bench {

Cost Scene::best_of(const std::function<Cost()>& attempt) const {
  Cost best = attempt();
  for (unsigned i = 1; i < repeats; ++i) {
    if (const Cost cost = attempt(); cost.seconds < best.seconds) best = cost;
  }
  return best;
}

Cost Scene::best_update(MutableByteView weights, const std::function<Cost()>& attempt) const {
  return best_of([&] {
    before.fill(weights);
    const Cost cost = attempt();
    after.check(weights);
    return cost;
  });
}

}  // namespace pulsepack::bench
