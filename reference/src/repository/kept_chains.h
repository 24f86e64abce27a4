// The earlier chains that a mirror keeps, because they name steps or files that its source has pruned since
// (spec/mirrors.md).
#pragma once

#include <set>

#include "repository/chain_view.h"

namespace pulsepack {

// Oldest first. It asks for them one by one where the store cannot be listed.
std::vector<std::string> list_kept_chains(const Repository& repository);

// Adds `view` to those of its store.
void keep_chain(const ChainView& view);

// Visits the kept chains of the store, newest first, until `visit` returns true. One that is damaged, or that
// `trust` does not authenticate, goes to `on_refused` instead.
void search_kept_chains(const ChainView& current, const std::optional<PublicKey>& trust,
                        const std::function<bool(const std::string& key, const ChainView&)>& visit,
                        const std::function<void(const Error&)>& on_refused);

// Whether `one` has files that `other`, a record of the same step, has lost.
bool has_more_files(const StepRecord& one, const StepRecord& other);

// Whether `current` shows that a step which only a kept chain has was abandoned since: the run is now below
// it, or has another live step with its number. False proves nothing.
bool was_left_behind(const ChainView& current, const StepRecord& record);

struct SelectedStep {
  std::optional<ChainView> kept_chain;  // empty: the record is the current chain's
  StepRecord record;
  bool is_only_in_mirror = false;
};

// Like ChainView::select(), but takes the step from a kept chain if only that has it, or has more of its
// files.
SelectedStep select_fullest(const ChainView& current, const StepSelector& selector,
                            const std::optional<PublicKey>& trust);

// The keys of all that the kept chains name, which must not be deleted. Throws if one cannot be read.
std::set<std::string> keys_in_kept_chains(const ChainView& current, const Runtime& runtime);

}  // namespace pulsepack
