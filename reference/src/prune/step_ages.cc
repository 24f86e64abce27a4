#include "prune/step_ages.h"

#include <algorithm>

#include "base/thread_pool.h"
#include "pipeline/step_contents.h"
#include "prune/policy.h"

namespace pulsepack {
namespace {

// The largest count in the policy: exact ages matter only up to it. Ignores counts that no step can reach.
std::uint64_t horizon_of(const Retention& retention, std::size_t steps) {
  std::uint64_t horizon = drops_steps(retention) || !retention.files.empty() ? 1 : 0;
  if (retention.keep_steps < steps) horizon = std::max(horizon, retention.keep_steps);
  for (const FileRetention& rule : retention.files) {
    if (rule.keep_steps < steps) horizon = std::max(horizon, rule.keep_steps);
  }
  return horizon;
}

// A rewind makes an old step the head by a new record, which has a delta from the old one.
bool restates_a_step(const std::vector<StepRecord>& records, const StepRecord& record) {
  return std::ranges::any_of(record.edges, [&](const EdgeRecord& edge) {
    const auto base = std::ranges::lower_bound(records, edge.base, {}, &StepRecord::serial);
    return base != records.end() && base->serial == edge.base && base->step == record.step;
  });
}

}  // namespace

StepAges::StepAges(const ChainView& view, const std::vector<StepRecord>& records, const Retention& retention,
                   SaveNotes& notes)
    : view_(view), records_(records), notes_(notes), ages_(records.size()) {
  const std::uint64_t horizon = horizon_of(retention, records.size());
  std::vector<std::size_t> newest;
  for (std::size_t i = records.size(); i-- > 0 && newest.size() < horizon;) {
    if (!records[i].abandoned) newest.push_back(i);
  }
  fetch(newest);
  std::uint64_t age = 0;
  std::uint64_t new_steps = 0;  // like `age`, but without restated steps
  for (std::size_t i = records.size(); i-- > 0;) {
    ages_[i] = records[i].abandoned ? new_steps : age;
    if (records[i].abandoned) continue;
    if (age >= horizon && new_steps < horizon) fetch({i}, /*may_be_missing=*/true);
    const bool counts = new_steps >= horizon || note(i).counts_as_checkpoint();
    if (counts || age >= horizon) ++age;
    if (counts && !restates_a_step(records, records[i])) ++new_steps;
  }
}

void StepAges::fetch(const std::vector<std::size_t>& indexes, bool may_be_missing) {
  std::vector<const StepRecord*> unknown;
  for (const std::size_t index : indexes) {
    if (!notes_.contains(records_[index].manifest.sha256)) unknown.push_back(&records_[index]);
  }
  if (unknown.empty()) return;
  std::vector<SaveNote> found(unknown.size(), {.in_doubt = true});
  ThreadPool(view_.repository().parallelism()).for_each(unknown.size(), [&](unsigned, std::uint64_t i) {
    try {
      found[i] = fetch_manifest(view_.repository(), view_.identity().run, *unknown[i]).save;
    } catch (const Error& error) {
      if (!may_be_missing || error.error_class() != ErrorClass::missing) throw;
    }
  });
  for (std::size_t i = 0; i < unknown.size(); ++i) notes_[unknown[i]->manifest.sha256] = found[i];
}

const SaveNote& StepAges::note(std::size_t index) {
  fetch({index});
  return notes_.at(records_[index].manifest.sha256);
}

}  // namespace pulsepack
