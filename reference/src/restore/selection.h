// The part of a step that a restore writes.
#pragma once

#include <map>

#include "format/chain.h"
#include "format/spans.h"
#include "pulsepack/restore.h"

namespace pulsepack {

struct Selection {
  ItemSet items;  // of the step
  Layout layout;  // of the output
  Spans spans;    // from the step's blocks to the output's
  // Files that hold only some of their tensors get a header of their own. By file of the output.
  std::map<std::uint32_t, Bytes> new_headers;
};

// Leaves out the files that match `exclude`. If `tensors` has globs, takes only the tensors that match one,
// and throws `not_found` for a glob that matches none. Throws `pruned` if the step has lost any of the rest.
Selection select_part(const Layout& layout, const StepRecord& record, const RestoreOptions& options);

}  // namespace pulsepack
