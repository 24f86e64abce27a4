#include "chain/spare_chain.h"

#include <algorithm>

namespace pulsepack {
namespace {

// The chain without its records and commit counters: tags, policy and settings.
Chain without_records(Chain chain) {
  chain.write_features.clear();
  chain.generation = chain.last_anchor_serial = 0;
  chain.commits.clear();
  chain.records = {};
  return chain;
}

bool only_gains_edges(const StepRecord& before, StepRecord after) {
  after.edges.resize(std::min(after.edges.size(), before.edges.size()));
  return after == before;
}

}  // namespace

bool needs_spare(const ChainView* current, const ChainEdit& edit) {
  if (without_records(edit.chain) != (current != nullptr ? without_records(current->chain()) : Chain{}))
    return true;
  // Recovery counts commits by their objects, and would take one that has none for an unknown writer's.
  if (edit.replaced.empty()) return edit.appended.empty();
  const std::vector<StepRecord>& root = current->chain().records.steps;
  return !std::ranges::all_of(edit.replaced, [&](const auto& change) {
    // Changing a record in a page frees that page, which the last spare may name.
    const auto before = std::ranges::find(root, change.first, &StepRecord::serial);
    return before != root.end() && change.second && only_gains_edges(*before, *change.second);
  });
}

std::string put_draft_of_spare(Attempt& attempt, const ChainEdit& edit) {
  std::string key = draft_key(edit.chain);
  attempt.put(key, seal_envelope(ObjectKind::chain, {.run = edit.identity.run}, encode_chain(edit.chain),
                                 std::nullopt));
  return key;
}

std::string put_spare(const Repository& repository, const ChainView& view) {
  std::string key = spare_key(view.chain());
  repository.put(key, view.object().bytes);
  return key;
}

void remove_older_spares(const Repository& repository, const std::string& key,
                         const std::vector<ListedObject>& pages) {
  for (const ListedObject& object : pages) {
    if ((is_spare_key(object.key) || is_draft_key(object.key)) && object.key != key &&
        generation_of_spare(object.key) <= generation_of_spare(key))
      repository.remove(object.key);
  }
}

}  // namespace pulsepack
