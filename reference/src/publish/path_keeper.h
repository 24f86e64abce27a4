// Anchors by cost: keeps the way from the last anchor to the head short and cheap.
#pragma once

#include "format/manifest.h"
#include "prune/merge.h"

namespace pulsepack {

// Adds a merged delta to the step if many deltas lead up to it. Returns whether the way is dear even so, and
// the step should get an anchor. A failure is only a notice, because the step is committed already.
bool shorten_path(const StepRecord& record, const Manifest& manifest, ChainWriter& writer,
                  const EncodingOptions& encoding, Workers& workers);

}  // namespace pulsepack
