// Taking shared tensors to a step that they have not held lately, with the least download.
#pragma once

#include "follow/shared_copy.h"
#include "follow/shared_tensors.h"

namespace pulsepack {

struct TensorMove {
  const StepContents& target;
  Serial serial = 0;
  const Rank& rank;
  // The tensors that the rank had before. They are others after a step that adds, drops or reshapes one.
  const SharedTensors* before = nullptr;
  std::vector<fs::path> bases;  // checkpoints on disk that may save a download
  Verification verification = Verification::digest;
  fs::path directory;  // the one that the ranks share
};

// The caller has the turn.
void move_tensors(const SharedTensors& tensors, const ChainView& view, const TensorMove& move,
                  Workers& workers);

}  // namespace pulsepack
