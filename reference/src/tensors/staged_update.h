// The changes that take tensors in memory to a new state, kept aside until that state is verified.
#pragma once

#include "pipeline/block_pass.h"
#include "pipeline/change_log.h"
#include "pulsepack/follower.h"
#include "tensors/tensor_checkpoint.h"

namespace pulsepack {

class StagedUpdate {
 public:
  // `tensors` has the layout of the new state.
  StagedUpdate(TensorCheckpoint tensors, const Runtime& runtime);

  const TensorCheckpoint& tensors() const { return tensors_; }

  // Notes how each block of the new state differs from the tensors. It may be repeated.
  BlockPass pass(Verification verification);
  const ChangeSet& changes() const { return changes_; }

  std::optional<TensorPatch> patch(std::size_t tensor);
  // Empty unless the tensor is in memory.
  std::optional<TensorPatch> whole(std::size_t tensor);

  // Throws `usage` if the tensors cannot take the changes, and `wrong_base` if the check fails; either way
  // they are as before. Throws `torn` if a write fails, after which it can be called again.
  void commit(CommitCheck check);

 private:
  std::vector<std::uint64_t> blocks_to_commit() const;
  void check_block(std::uint64_t block, std::uint64_t found) const;
  void check_and_exchange(std::vector<std::uint64_t>& blocks, Workers& workers);
  void write(const std::vector<std::uint64_t>& blocks, Workers& workers);

  TensorCheckpoint tensors_;
  Runtime runtime_;
  ChangeLog log_;
  ChangeSet changes_{tensors_.layout(), log_};
  // The blocks that commit() has yet to write. Set once the checks have passed.
  std::optional<std::vector<std::uint64_t>> unwritten_;
};

}  // namespace pulsepack
