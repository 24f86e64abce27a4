#include "pulsepack/tensor_publisher.h"

#include "base/fail.h"
#include "memory/arrange.h"
#include "memory/snapshot.h"
#include "publish/step_publisher.h"

namespace pulsepack {

struct TensorPublisher::State {
  Runtime runtime;
  TensorSnapshot snapshot;
  std::unique_ptr<StepPublisher> steps;
};

TensorPublisher::TensorPublisher(std::shared_ptr<Store> store, PublisherOptions options, Runtime runtime)
    : state_(std::make_unique<State>()) {
  state_->steps = std::make_unique<StepPublisher>(std::move(store), std::move(options), runtime);
  state_->runtime = std::move(runtime);
}

TensorPublisher::~TensorPublisher() = default;

void TensorPublisher::capture(const TensorViews& tensors, const Arrangement& arrangement) {
  state_->snapshot.undo();
  // What there is to say about the arrangement is said once.
  TensorCheckpoint source =
      arrange(tensors, arrangement, state_->snapshot.is_empty() ? state_->runtime : Runtime());
  state_->snapshot.advance(source, state_->runtime);
}

Published TensorPublisher::publish_captured(const StepOptions& options) {
  TensorSnapshot& snapshot = state_->snapshot;
  if (snapshot.advanced() == nullptr) fail(ErrorClass::usage, "nothing is captured; call capture() first");
  try {
    const auto open_base = [&](const StepContents& parent) { return snapshot.previous(parent.ref.sha256); };
    const Published published = state_->steps->publish(*snapshot.advanced(), options, {open_base});
    snapshot.keep(published.manifest);
    return published;
  } catch (...) {
    snapshot.undo();
    throw;
  }
}

Published TensorPublisher::publish(const TensorViews& tensors, const StepOptions& options,
                                   const Arrangement& arrangement) {
  capture(tensors, arrangement);
  return publish_captured(options);
}

void TensorPublisher::finish() { state_->steps->finish(); }

void TensorPublisher::resume(std::shared_ptr<Store> store, Runtime runtime) {
  state_->steps = std::make_unique<StepPublisher>(std::move(store), state_->steps->options(), runtime);
  state_->runtime = std::move(runtime);
}

}  // namespace pulsepack
