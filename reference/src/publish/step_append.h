// The commits that give a chain a new head (spec/writing.md).
#pragma once

#include "chain/chain_writer.h"
#include "pipeline/edge_builder.h"

namespace pulsepack {

struct UploadedStep {
  StepContents contents;
  EdgeRecord edge;
};

// Appends `record`, and abandons the steps from its number on. `base` is the record that it builds on, or
// null. Both must outlive the change.
ChainChange appending(const StepRecord& record, const StepRecord* base);

// The same for a step below the head. Live steps must ascend with their serials, so the later records move
// behind it, under new serials.
ChainChange inserting(const StepRecord& record, const StepRecord* base);

// Uploads what makes a kept step the head again. The head is always the last record, so the step gets a new
// record, with a new manifest and an empty delta. `metadata` overrides the step's own.
UploadedStep restate_step(const ChainView& view, const StepRecord& record, const Metadata& metadata,
                          Transaction& transaction, const Runtime& runtime);

}  // namespace pulsepack
