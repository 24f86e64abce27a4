#include "pulsepack/tensor_publisher.h"

#include "base/fail.h"
#include "publish/snapshot.h"
#include "publish/step_publisher.h"
#include "tensors/arrange.h"

namespace pulsepack {

struct TensorPublisher::State {
  TensorCheckpoint start_capture(const TensorViews& tensors, const Arrangement& arrangement) {
    snapshot.undo();
    // Only the first capture gives notices about the arrangement.
    return arrange(tensors, arrangement, snapshot.is_empty() ? steps->runtime() : Runtime(),
                   steps->exclusions_for(arrangement));
  }

  Published publish(Checkpoint& target, const StepOptions& options) {
    try {
      const auto open_base = [&](const StepContents& parent) { return snapshot.previous(parent.ref.sha256); };
      steps->read_back_repeats();
      return steps->publish(target, options, {open_base});
    } catch (...) {
      snapshot.undo();
      throw;
    }
  }

  TensorSnapshot snapshot;
  std::unique_ptr<StepPublisher> steps;
};

TensorPublisher::TensorPublisher(std::shared_ptr<Store> store, PublisherOptions options, Runtime runtime)
    : state_(std::make_unique<State>()) {
  state_->steps = std::make_unique<StepPublisher>(std::move(store), std::move(options), std::move(runtime));
}

TensorPublisher::~TensorPublisher() = default;

void TensorPublisher::reserve_origin() { state_->steps->reserve_origin(); }

void TensorPublisher::place_copy(CopyPlace place) { state_->snapshot.place(place); }

void TensorPublisher::capture(const TensorViews& tensors, const Arrangement& arrangement) {
  TensorCheckpoint source = state_->start_capture(tensors, arrangement);
  state_->snapshot.advance(source, {source.layout(), all_items(source.layout())}, state_->steps->workers());
}

Published TensorPublisher::publish_captured(const StepOptions& options) {
  TensorSnapshot& snapshot = state_->snapshot;
  if (snapshot.advanced() == nullptr) fail(ErrorClass::usage, "nothing is captured; call capture() first");
  const Published published = state_->publish(*snapshot.advanced(), options);
  snapshot.keep(published.manifest);
  return published;
}

Published TensorPublisher::publish(const TensorViews& tensors, const StepOptions& options,
                                   const Arrangement& arrangement) {
  TensorSnapshot& snapshot = state_->snapshot;
  TensorCheckpoint source = state_->start_capture(tensors, arrangement);
  const Published published =
      state_->publish(*snapshot.advance_while_encoded(source, state_->steps->workers()), options);
  try {
    snapshot.catch_up(source, state_->steps->workers());
    snapshot.keep(published.manifest);
  } catch (const Error& error) {
    notify(
        state_->steps->runtime(), NoticeKind::fallback,
        fmt::format(
            "step {} is published, but no copy of it is kept: {}; the next publish reads it from the store",
            number_of(published.step), error.what()));
  }
  return published;
}

void TensorPublisher::finish() { state_->steps->finish(); }

void TensorPublisher::resume(std::shared_ptr<Store> store, Runtime runtime) {
  auto steps =
      std::make_unique<StepPublisher>(std::move(store), state_->steps->given_options(), std::move(runtime));
  steps->chain().continue_from(state_->steps->chain().last_seen(), steps->repository());
  state_->steps = std::move(steps);
}

}  // namespace pulsepack
