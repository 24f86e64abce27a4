// Adding steps to a store, straight from tensors in memory.
#pragma once

#include "pulsepack/publish.h"
#include "pulsepack/tensors.h"

namespace pulsepack {

// Where a publisher keeps its copy of tensors that are on a GPU.
enum class CopyPlace {
  // In pinned memory, from which the GPU reads it. This is the default, because nothing tells how much of the
  // GPU a trainer will need later.
  host,
  gpu,  // whenever it can be allocated there
};

// Keeps one copy of the last step as the base of the next. Where that is not the step before, as after a
// restart or a rewind, it reads the base from the store. For one thread at a time.
class TensorPublisher {
 public:
  PULSEPACK_API TensorPublisher(std::shared_ptr<Store> store, PublisherOptions options = {},
                                Runtime runtime = {});
  // Waits, as finish() does.
  PULSEPACK_API ~TensorPublisher();

  // For a new fork: checks and pins its origin now, and not only at the first publish. The destructor takes
  // the pin back if no step was published.
  PULSEPACK_API void reserve_origin();

  // It applies from the next capture or publish on.
  PULSEPACK_API void place_copy(CopyPlace place);

  // Copies what changed, and replaces any unpublished capture. The caller may change the tensors once it
  // returns.
  PULSEPACK_API void capture(const TensorViews& tensors, const Arrangement& arrangement = {});

  // Returns once the captured step is committed. After an error the copy is back at the last committed step.
  // Ignores `options.base`.
  PULSEPACK_API Published publish_captured(const StepOptions& options = {});

  // Both in one pass over memory, which is faster. The tensors must not change until it returns.
  PULSEPACK_API Published publish(const TensorViews& tensors, const StepOptions& options = {},
                                  const Arrangement& arrangement = {});

  // Waits for a background anchor.
  PULSEPACK_API void finish();

  // Resumes after a cancellation, with a new store and runtime. It keeps its copy and the last-seen chain.
  PULSEPACK_API void resume(std::shared_ptr<Store> store, Runtime runtime);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pulsepack
