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

  // Null unless an advance is waiting for keep() or undo().
  Checkpoint* advanced() { return is_advanced_ ? &*current_ : nullptr; }
  // The step before the advance, if it has this manifest.
  std::shared_ptr<Checkpoint> previous(const Digest& manifest) const;

  void keep(const Digest& manifest);
  // If the log cannot be read, the copy is dropped instead.
  void undo() noexcept;

 private:
  class Previous;

  std::optional<TensorCheckpoint> current_;
  bool is_advanced_ = false;
  std::shared_ptr<Previous> previous_;
  std::optional<Digest> manifest_;  // of the step before any advance
};

}  // namespace pulsepack
