// Which globs of an InputOptions have had an effect, over all the checkpoints of one command.
#pragma once

#include "base/glob_use.h"
#include "checkpoint/local_checkpoint.h"

namespace pulsepack {

class InputUse {
 public:
  explicit InputUse(const InputOptions& options)
      : exclude_("the exclusion", options.exclude), opaque_("the glob for opaque files", options.opaque) {}

  InputUse& note(const LocalCheckpoint& checkpoint) {
    for (const std::string& path : checkpoint.excluded()) exclude_.note(path);
    for (const ScannedEntry& entry : checkpoint.entries()) opaque_.note(entry.path);
    return *this;
  }
  void note_excluded(const std::string& path) { exclude_.note(path); }

  void report(const Runtime& runtime) {
    exclude_.report(runtime);
    opaque_.report(runtime);
  }

 private:
  GlobUse exclude_;
  GlobUse opaque_;
};

}  // namespace pulsepack
