// Writing a new step into shared tensors.
#pragma once

#include "follow/shared_tensors.h"
#include "pipeline/change_set.h"

namespace pulsepack {

// One try at taking the tensors to a new step, by the rank that has the turn. The changes wait in the ring
// until they are verified. If they outgrow it, the history is given up and the tensors are written in place,
// so that there is never a second copy.
class SharedUpdate final : private ChangeStorage {
 public:
  // `present` reads the tensors as they are.
  SharedUpdate(const SharedTensors& tensors, const Layout& layout, BlockSource& present);

  // Thread-safe. `block.from_current` must be relative to the tensors as they are.
  void take(const Block& block);
  // Once all blocks are taken and verified.
  void commit(SharedStep step, Workers& workers);

 private:
  void put(const Block& block, BlockChange change) override;
  BlockChange get(std::uint64_t block, Buffer& buffer) const override;
  // Empty once the patch has outgrown the ring.
  std::optional<std::uint64_t> reserve(std::uint64_t size);
  void drop_oldest_step();

  const SharedTensors& tensors_;
  BlockSource& present_;
  ChangeSet changes_;
  std::mutex mutex_;
  StepHistory history_;
  const bool is_first_fill_;
  std::uint64_t end_;  // of this patch in the ring
  SharedTensors::Table table_;
};

}  // namespace pulsepack
