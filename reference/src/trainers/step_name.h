// Which step a checkpoint is, by its name (docs/reference/trainers.md).
#pragma once

#include "base/file.h"
#include "checkpoint/pattern.h"

namespace pulsepack {

struct StepName {
  std::optional<Step> step;
  bool is_labelled = false;  // the name calls the number a step, or the user's pattern found it
  bool is_suffixed = false;  // more follows the number, as in global_step10_hf
  // Without a step: why a number in the name is none. Empty if there is no number to speak of.
  std::string doubt;
  bool is_ambiguous = false;  // there may well be a step, so no other number should be made up
  fs::path named_by;          // the path that ends in the name with the step
};

class StepNames {
 public:
  // `pattern` is a regular expression whose first group is the step, or empty. Throws `usage`.
  explicit StepNames(const std::string& pattern = {});

  // Looks at the last component alone. Throws `limit` for a step that is too large.
  StepName read_own(const fs::path& path) const;
  // Also looks at the two folders above, for paths like global_step_300/actor/huggingface.
  StepName read(const fs::path& path) const;

 private:
  std::string text_;
  std::optional<Pattern> pattern_;
};

// Absolute, and without a trailing slash.
fs::path normal_path(const fs::path& path);

// Steps, ranks and shard counts appear in names, and change.
std::string without_digits(std::string name);

// The same for the checkpoints of one trainer, whatever their steps, metrics and versions.
std::string series_of(const std::string& name);
// The same for two saves of one step by one run: it also keeps the numbers of seeds, epochs and the like.
std::string lineage_of(const std::string& name);

}  // namespace pulsepack
