// A publisher's one copy of the weights, which is the last step and the next at once.
#pragma once

#include "memory/change_log.h"
#include "memory/tensor_checkpoint.h"
#include "transfer/block_pass.h"

namespace pulsepack {

class TensorSnapshot {
 public:
  bool is_empty() const { return !current_; }

  // Makes the copy equal to `source`, in place if it has the same tensors. Undoes itself if it throws.
  void advance(TensorCheckpoint& source, const Runtime& runtime);

  // As advance(), but with the same layout a block of a tensor is taken in only when an encoder has found how
  // it differs from previous(), which saves a pass over memory. Returns the new step, which reads the other
  // blocks from `source`. That has to stay as it is until catch_up().
  std::unique_ptr<Checkpoint> advance_while_encoded(TensorCheckpoint& source, const Runtime& runtime);
  // Takes in the blocks that are still missing. Undoes the advance if it throws.
  void catch_up(TensorCheckpoint& source, const Runtime& runtime);

  // Null unless an advance is waiting for keep() or undo().
  Checkpoint* advanced() { return is_advanced_ ? &*current_ : nullptr; }
  // The step before the advance, if it has this manifest.
  std::shared_ptr<Checkpoint> previous(const Digest& manifest) const;

  void keep(const Digest& manifest);
  // If the log cannot be read, the copy is dropped instead.
  void undo() noexcept;

 private:
  class Previous;
  class Incoming;

  void make_room(const TensorCheckpoint& source, const Runtime& runtime);
  void take_in(TensorCheckpoint& source, const std::function<bool(std::uint64_t)>& is_wanted,
               const Runtime& runtime);
  bool lacks(std::uint64_t block) const;

  std::optional<TensorCheckpoint> current_;
  bool is_advanced_ = false;
  std::shared_ptr<Previous> previous_;
  std::optional<Digest> manifest_;  // of the step before any advance
};

}  // namespace pulsepack
