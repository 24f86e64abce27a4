#include "chain/succession.h"

#include "base/fail.h"

namespace pulsepack {
namespace {

bool descends_from(const LastSeenChain& seen, const ChainView& view) {
  const Chain& chain = view.chain();
  const std::uint64_t distance = chain.generation - seen.generation;
  if (distance == 0) return view.hash() == seen.hash;
  if (distance <= chain.commits.size()) return chain.commits[distance - 1].previous == seen.hash;
  // The list of commits does not reach back far enough. Compare the old head's record instead, if it is kept.
  if (view.head().serial < seen.head_serial) return false;
  const std::optional<StepRecord> old_head = view.find_serial(seen.head_serial);
  return !old_head || old_head->manifest.sha256 == seen.head_manifest;
}

}  // namespace

LastSeenChain remember(const ChainView& view) {
  return {view.identity().run,
          view.identity().current_key(),
          view.chain().epoch,
          view.chain().generation,
          view.hash(),
          view.head().serial,
          view.head().manifest.sha256};
}

Succession compare_chains(const LastSeenChain& seen, const ChainView& view) {
  const Chain& chain = view.chain();
  if (view.identity().run != seen.run) {
    fail(ErrorClass::rollback, "{} now holds the run {}, not the run {} that it held before",
         view.repository().location(), view.identity().run.hex(), seen.run.hex());
  }
  // Age is checked before the key, because a stale copy from before a key rotation lacks the new key.
  if (std::pair(chain.epoch, chain.generation) < std::pair(seen.epoch, seen.generation))
    return Succession::older;
  if (seen.key && !view.identity().has_key(*seen.key)) {
    fail(ErrorClass::untrusted,
         "the chain at {} is not signed by the key {} that signed it before, nor by a successor",
         view.repository().location(), seen.key->hex());
  }
  if (chain.epoch == seen.epoch && !descends_from(seen, view)) {
    fail(ErrorClass::rollback,
         "the chain at {} has forked: it does not continue generation {} as that was seen before",
         view.repository().location(), seen.generation);
  }
  return view.hash() == seen.hash ? Succession::same : Succession::newer;
}

std::optional<std::uint64_t> generation_of_recovery(const Chain& chain) {
  if (chain.commits.empty() || chain.commits.back().previous != Digest{}) return std::nullopt;
  const std::uint64_t first = chain.generation + 1 - chain.commits.size();
  return first > 1 ? std::optional(first) : std::nullopt;
}

}  // namespace pulsepack
