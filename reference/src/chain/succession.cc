#include "chain/succession.h"

#include "base/fail.h"

namespace pulsepack {
namespace {

bool descends_from(const ChainMemory& memory, const ChainView& view) {
  const Chain& chain = view.chain();
  const std::uint64_t distance = chain.generation - memory.generation;
  if (distance == 0) return view.hash() == memory.hash;
  if (distance <= chain.commits.size()) return chain.commits[distance - 1].previous == memory.hash;
  // The list of commits does not reach back far enough, so the old head has to vouch, if it is still kept.
  if (view.head().serial < memory.head_serial) return false;
  const std::optional<StepRecord> old_head = view.find_serial(memory.head_serial);
  return !old_head || old_head->manifest.sha256 == memory.head_manifest;
}

}  // namespace

ChainMemory remember(const ChainView& view) {
  return {view.identity().run,
          view.identity().current_key(),
          view.chain().epoch,
          view.chain().generation,
          view.hash(),
          view.head().serial,
          view.head().manifest.sha256};
}

Succession compare_chains(const ChainMemory& memory, const ChainView& view) {
  const Chain& chain = view.chain();
  if (view.identity().run != memory.run) {
    fail(ErrorClass::rollback, "{} now holds the run {}, not the run {} that it held before",
         view.store().location(), view.identity().run.hex(), memory.run.hex());
  }
  // Before the key, because a stale copy from before a rotation cannot know the new key.
  if (std::pair(chain.epoch, chain.generation) < std::pair(memory.epoch, memory.generation))
    return Succession::older;
  if (memory.key && !view.identity().has_key(*memory.key)) {
    fail(ErrorClass::untrusted,
         "the chain at {} is not signed by the key {} that signed it before, nor by a successor",
         view.store().location(), memory.key->hex());
  }
  if (chain.epoch == memory.epoch && !descends_from(memory, view)) {
    fail(ErrorClass::rollback,
         "the chain at {} has forked: it does not continue generation {} as that was seen before",
         view.store().location(), memory.generation);
  }
  return view.hash() == memory.hash ? Succession::same : Succession::newer;
}

void check_not_older(const ChainMemory& memory, const ChainView& view) {
  if (compare_chains(memory, view) == Succession::older) {
    fail(ErrorClass::rollback,
         "the chain at {} went back from epoch {}, generation {} to epoch {}, generation {}",
         view.store().location(), memory.epoch, memory.generation, view.chain().epoch,
         view.chain().generation);
  }
}

}  // namespace pulsepack
