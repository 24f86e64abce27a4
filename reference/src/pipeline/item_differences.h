// How a checkpoint differs from a step, tensor by tensor and file by file.
#pragma once

#include "pipeline/step_contents.h"

namespace pulsepack {

struct ItemDifference {
  enum class Kind {
    differs,
    only_in_step,
    only_in_checkpoint,
    pruned,  // the bytes are the step's, but the store no longer has them
  };

  Kind kind{};
  std::string file;
  std::string text;  // a line for the user
};

// A file that was pruned from the step, and that the checkpoint lacks too, is no difference.
std::vector<ItemDifference> item_differences(const StepContents& contents, const StepRecord& record,
                                             const Layout& local, std::span<const ItemDigest> local_items);

}  // namespace pulsepack
