// Works out the records of a lost chain from the objects that are left (spec/mirrors.md).
#pragma once

#include "repair/listed_objects.h"

namespace pulsepack {

struct ListedSteps {
  RunId run;
  std::optional<EarlierChain> earlier;
  std::vector<StepRecord> records;  // oldest first, and not empty
  std::uint64_t highest_generation = 0;
  std::vector<std::string> left_out;
  std::vector<std::string> doubts;  // why the lost chain may have had other tags or live steps
};

// `own` is the store's chain if only pages of it are lost, and `mirror` a mirror's. Without either, takes the
// run that has the most manifests. Throws `not_found` if no step can be placed.
ListedSteps list_steps(const Repository& repository, const std::optional<ChainView>& own,
                       const std::optional<ChainView>& mirror, const Runtime& runtime);

}  // namespace pulsepack
