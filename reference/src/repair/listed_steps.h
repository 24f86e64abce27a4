// Works out the records of a lost chain from the objects that are left (spec/mirrors.md).
#pragma once

#include "format/chain.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct ListedSteps {
  RunId run;
  std::vector<StepRecord> records;  // oldest first, and not empty
  std::uint64_t highest_generation = 0;
  std::vector<std::string> left_out;
};

// Without `run`, takes the one that has the most manifests. Throws `not_found` if no step can be placed.
ListedSteps list_steps(Store& store, const std::optional<RunId>& run, const Runtime& runtime);

}  // namespace pulsepack
