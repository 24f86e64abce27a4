// The one commit that adds a step to a chain: above the head, below it, or in place of others
// (spec/writing.md).
#pragma once

#include "chain/chain_writer.h"
#include "pipeline/edge_builder.h"

namespace pulsepack {

struct UploadedStep {
  StepContents contents;
  EdgeRecord edge;
  std::optional<Origin> origin;  // if the edge borrows
};

enum class Placement {
  append,   // above the head
  rewind,   // becomes the head, and abandons the live steps from its number on
  insert,   // at a free number below the head
  replace,  // abandons only the live step with its number
};

// A step to commit. Its pointers are to records of the chain that the upload began at.
struct NewStep {
  const UploadedStep& uploaded;
  Placement placement = Placement::append;
  // What the edge builds on. A rewind that builds on an abandoned step brings back the steps before that one.
  const StepRecord* base = nullptr;
  // The step that the new one replaces or repeats. Its tags move to the new one.
  const StepRecord* predecessor = nullptr;
  std::vector<FileRange> dropped_files;
};

struct PlacedStep {
  StepRecord record;  // with the serials that the commit gave it
  Step head{};
  std::vector<StepRecord> abandoned;  // ascending, without the step that a rewind repeats
};

// Commits the step, and gives a notice of what that abandons. `view` is the chain that the upload began at.
// Other commits may come first, as long as the steps that this one relies on stay as they were.
PlacedStep commit_step(ChainWriter& writer, const std::optional<ChainView>& view, Attempt& attempt,
                       const NewStep& step, const Runtime& runtime);

// Throws `conflict` if another writer has replaced the head that the publisher of `step` had `seen`.
void check_same_head(const ChainView& current, const StepRecord& seen, Step step);

// Uploads a new manifest and an empty delta for a kept step, so that it can be committed again. `metadata`
// overrides the step's own. So does `save`, if it has a time; otherwise the step counts as saved now.
UploadedStep restate_step(const StepRecord& record, const StepContents& old, const Metadata& metadata,
                          const SaveNote& save, Attempt& attempt, const Runtime& runtime);

// A publishing time that is later than that of `earlier`, whatever the clock says. It keeps two manifests of
// the same bytes from having the same hash.
std::int64_t next_published_at(const Manifest& earlier, const Runtime& runtime);

}  // namespace pulsepack
