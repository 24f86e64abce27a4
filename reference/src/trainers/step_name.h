// Which step a checkpoint is, by its name (docs/reference/trainers.md).
#pragma once

#include "base/file.h"
#include "checkpoint/file_names.h"
#include "checkpoint/pattern.h"

namespace pulsepack {

struct StepName {
  std::optional<Step> step;
  bool is_labelled = false;  // the name calls the number a step, or the user's pattern found it
  bool is_suffixed = false;  // more follows the number, as in global_step10_hf
  // Without a step: why a number in the name was not taken as one. Empty if no number came into question.
  std::string doubt;
  bool is_ambiguous = false;  // the name probably has a step, so "the head's plus one" must not be used
  fs::path named_by;          // the checkpoint, or the folder above it whose name has the step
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

// The name without what changes from one checkpoint of a trainer to the next: steps, metrics and versions.
std::string series_of(const std::string& name);
// series_of(), with the numbers of seeds, epochs and the like. Two saves of one step by one run share it.
std::string lineage_of(const std::string& name);

}  // namespace pulsepack
