// A publisher's private copy of the weights. It is updated in place, with an undo log, so that one copy
// serves as both the last step and the next.
#pragma once

#include "pipeline/block_pass.h"
#include "pulsepack/tensor_publisher.h"
#include "tensors/tensor_checkpoint.h"

namespace pulsepack {

class TensorSnapshot {
 public:
  bool is_empty() const { return !current_; }
  void place(CopyPlace where) { place_ = where; }

  // Copies these blocks of `source`, in place if it has the same tensors. Undoes itself if it throws.
  void advance(TensorCheckpoint& source, const BlockSet& blocks, Workers& workers);

  // As advance() for all blocks, but saves a pass over memory: if the layout is the same, a tensor's block is
  // copied only when the encoder reports how it differs from previous(). Returns the new step, which reads
  // the other blocks from `source`. Call catch_up() before `source` changes.
  std::unique_ptr<Checkpoint> advance_while_encoded(TensorCheckpoint& source, Workers& workers);
  // Copies the blocks that are still missing. Undoes the advance if it throws.
  void catch_up(TensorCheckpoint& source, Workers& workers);

  // For a step that is encoded from the caller's own tensors: the copy stays as it is until that step is
  // committed, and so needs no undo log. Frees the copy unless it has just these blocks of these tensors.
  void keep_if_fit(const TensorCheckpoint& source, const BlockSet& blocks);
  // Overwrites the copy with that step. `digests` are those of the blocks, or empty.
  void replace(TensorCheckpoint& source, const BlockSet& blocks, const Digest& manifest,
               const DigestTable& digests, Workers& workers);

  // Null unless an advance is waiting for keep() or undo().
  Checkpoint* advanced() const;
  // The last step that was kept, if it has this manifest.
  std::shared_ptr<Checkpoint> previous(const Digest& manifest) const;

  void keep(const Digest& manifest);
  // If the undo log cannot be read, the copy is dropped instead.
  void undo() noexcept;

 private:
  class Copy;
  class Previous;
  class Incoming;

  // Whether `next` can share the memory of the current copy.
  bool fits(const Copy& next) const;
  void begin_advance(TensorCheckpoint& source, const BlockSet& blocks, Workers& workers);
  void copy_blocks(TensorCheckpoint& source, const BlockSet& blocks, Workers& workers);
  // Whether the block still has the bytes of the previous step.
  bool is_pending(std::uint64_t block) const;
  BlockSet blocks_where_pending_is(bool value, const Layout& layout) const;

  CopyPlace place_ = CopyPlace::host;
  std::shared_ptr<Copy> current_;
  bool is_advanced_ = false;
  std::shared_ptr<Previous> previous_;
  std::optional<Digest> manifest_;  // of the step before any advance
};

}  // namespace pulsepack
