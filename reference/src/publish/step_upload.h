// Encodes one checkpoint, as a delta or as an anchor, and stores all that a commit will name.
#pragma once

#include "chain/chain_view.h"
#include "publish/step_source.h"

namespace pulsepack {

// The step that a new one follows.
struct ParentStep {
  StepRecord record;
  StepContents contents;
};

struct UploadedStep {
  StepContents contents;
  EdgeRecord edge;
};

struct StepUpload {
  StepSource& target;
  Manifest manifest;         // with the run, the step, the metadata and the time
  const ParentStep* parent;  // null for a run's first step
  Workers& workers;

  UploadedStep as_anchor(Attempt& attempt) const;
  // Throws `wrong_base` unless `base` holds exactly the parent.
  UploadedStep as_delta_from(Checkpoint& base, Attempt& attempt) const;
  // Streams the parent out of the store.
  UploadedStep as_delta_from(const ChainView& view, Attempt& attempt) const;
};

// An anchor for a step that has its manifest already. Throws `bad_checkpoint` if `source` is not that step.
EdgeRecord upload_anchor(StepSource& source, const StepContents& contents, Attempt& attempt);

}  // namespace pulsepack
