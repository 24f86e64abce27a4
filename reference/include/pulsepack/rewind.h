// Taking a run back to an earlier step.
#pragma once

#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct Rewound {
  Step step{};
  Digest manifest;  // a new one, unless `was_head`
  Digests digests;
  bool was_head = false;        // nothing was changed
  std::vector<Step> abandoned;  // the other steps that were live, ascending
};

// Makes a kept step the head, so that followers go back to it, and abandons the steps after it. Its tags stay
// with it. Going to an abandoned step also brings back the steps that led up to it. It moves no weights.
// Throws `not_found` or `pruned` if the store lacks the step or its tensors.
PULSEPACK_API Rewound rewind(Store& store, const StepSelector& step, const WriterOptions& writer = {},
                             const Runtime& runtime = {});
PULSEPACK_API Rewound rewind(Store& store, Step step, const WriterOptions& writer = {},
                             const Runtime& runtime = {});

}  // namespace pulsepack
