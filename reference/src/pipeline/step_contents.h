// A manifest with its pages: a step's files, tensors and digests, without its bytes.
#pragma once

#include "format/digest_table.h"
#include "format/manifest.h"
#include "format/spans.h"
#include "repository/attempt.h"

namespace pulsepack {

struct StepContents {
  ObjectRef ref;
  Manifest manifest;
  std::shared_ptr<const Layout> layout;
  std::vector<ItemDigest> items;
  std::vector<std::size_t> page_ends;  // in `items`, of each digest page

  DigestScheme scheme() const { return manifest.digest_scheme; }
};

// The root alone. Checks it against the run and the step that the chain gives.
Manifest fetch_manifest(const Repository& repository, const RunId& run, const StepRecord& record);

// Checks that the pages lead to the manifest's digests. Pages that `known` has too are not fetched again.
StepContents fetch_contents(const Repository& repository, const RunId& run, const StepRecord& record,
                            const StepContents* known = nullptr);

// Stores a manifest and its pages. `manifest` brings the run, the step, the scheme, the metadata and the
// time. Pages that `parent` has already are named again, so the commit must check that the parent is still
// kept. The layout must have passed check_layout_size().
StepContents write_contents(Attempt& attempt, Manifest manifest, std::shared_ptr<const Layout> layout,
                            std::vector<ItemDigest> items, const StepContents* parent);

// The bytes of the manifest, and of those of its pages that the attempt stored.
std::uint64_t size_added_by(const StepContents& contents, const Attempt& attempt);

// Throws `limit` if no manifest could hold the layout.
void check_layout_size(const Layout& layout);

// "'optimizer.pt' and 2 more". The record must have dropped some.
std::string describe_dropped_files(const Layout& layout, const StepRecord& record);

// The items of the files that were not pruned from this step.
ItemSet kept_items(const Layout& layout, const StepRecord& record);

// For items that are right. Throws `mismatch`, and blames the manifest: no other path could help.
void check_plain_hashes(const StepContents& contents, const DigestTable& found);

// The first item that is all in `found`, and is not as the manifest has it. Compares hashes only for
// `digest`. If all are right, it goes on to check_plain_hashes().
std::optional<std::size_t> first_wrong_item(const StepContents& contents, const DigestTable& found,
                                            Verification verification);
std::string describe_mismatch(const StepContents& contents, std::size_t item);

// Those of the step's digests that a pass over `items` has confirmed, if it found nothing wrong.
CheckedDigests checked_digests(const StepContents& contents, const ItemSet& items, Verification verification);

// Throws `pruned` if the step has lost the file of any item that is `wanted`.
void require_kept(const Layout& layout, const StepRecord& record, const ItemSet& wanted,
                  const Hints& hints = {});

}  // namespace pulsepack
