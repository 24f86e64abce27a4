// A manifest's plain hashes are its publisher's word. This tests them before they count as facts (DIG-3).
#pragma once

#include "pipeline/block_pass.h"
#include "pipeline/step_contents.h"
#include "repository/chain_view.h"

namespace pulsepack {

// Whether each kept file of the step that states the plain hash of a local item really has that item's bytes.
// It reads a file from the store only if the two are cut into different blocks.
bool are_plain_matches_true(const ChainView& view, const StepRecord& record, const StepContents& contents,
                            const Layout& local, std::span<const ItemDigest> local_items, Workers& workers);

}  // namespace pulsepack
