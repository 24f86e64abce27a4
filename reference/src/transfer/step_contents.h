// A manifest together with its pages: all that there is to know about a step, short of its bytes.
#pragma once

#include "format/digest.h"
#include "format/manifest.h"
#include "format/spans.h"
#include "transfer/attempt.h"

namespace pulsepack {

struct StepContents {
  ObjectRef ref;
  Manifest manifest;
  std::shared_ptr<const Layout> layout;
  std::vector<ItemDigest> items;
};

// The root alone. Checks it against the run and the step that the chain gives.
Manifest fetch_manifest(Store& store, const RunId& run, const StepRecord& record);

// Checks that the pages lead to the manifest's digests. A layout that `known` has too is not fetched again.
StepContents fetch_contents(Store& store, const RunId& run, const StepRecord& record,
                            const StepContents* known = nullptr);

// Stores a manifest and its pages. `manifest` brings the run, the step, the metadata and the time. Pages that
// `parent` has already are named again, so the commit must check that the parent is still kept.
StepContents write_contents(Attempt& attempt, Manifest manifest, std::shared_ptr<const Layout> layout,
                            std::vector<ItemDigest> items, const StepContents* parent);

// The items of the files that were not pruned from this step.
ItemSet kept_items(const Layout& layout, const StepRecord& record);

// The first of the chosen items whose digest is not the manifest's. Compares hashes only for `digest`.
std::optional<std::size_t> first_wrong_item(const StepContents& contents, const ItemSet& items,
                                            std::span<const ItemDigest> found, Verification verification);

}  // namespace pulsepack
