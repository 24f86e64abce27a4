// One file or one tensor of a step, presented as a small step of its own. Reading it then costs nothing for
// the other items.
#pragma once

#include "pipeline/step_contents.h"

namespace pulsepack {

// Where the blocks of a part lie in its step.
struct PartPlacement {
  Spans spans;
  std::uint64_t block_count = 0;  // of the step
};

struct StepPart {
  std::uint32_t file = 0;  // in the step
  StepContents contents;   // its manifest has only the step's number and scheme
  ItemSet items;           // those to read
  PartPlacement placement;
};

// `tensors` are the numbers of all that the file holds, in ascending order.
StepPart part_for_file(const StepContents& step, std::uint32_t file, std::span<const std::size_t> tensors);
StepPart part_for_tensor(const StepContents& step, std::size_t tensor);

}  // namespace pulsepack
