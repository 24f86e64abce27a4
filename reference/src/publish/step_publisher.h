// Publishes checkpoints from anywhere, on disk or in memory (spec/writing.md).
#pragma once

#include "publish/anchor_scheduler.h"
#include "publish/running_pruner.h"
#include "publish/step_upload.h"

namespace pulsepack {

// A local copy of the step that the new one follows.
struct BaseOffer {
  // May return null.
  std::function<std::shared_ptr<Checkpoint>(const StepContents& parent)> open;
  // If not, and the offer turns out wrong, the parent is read from the store.
  bool must_fit = false;
};

class StepPublisher {
 public:
  StepPublisher(std::shared_ptr<Store> store, PublisherOptions options, Runtime runtime);

  const Store& store() const { return *store_; }
  const PublisherOptions& options() const { return options_; }

  // Ignores `options.base`.
  Published publish(Checkpoint& target, const StepOptions& options, const BaseOffer& base);
  Published publish(StepSource& target, const StepOptions& options, const BaseOffer& base);
  void finish();

 private:
  struct Upload {
    std::unique_ptr<Attempt> attempt;
    UploadedStep step;
  };

  Published publish_after(const std::optional<ChainView>& view, StepSource& target, Step step,
                          const StepOptions& options, const BaseOffer& base);
  Upload upload(const std::optional<ChainView>& view, const StepUpload& job, const BaseOffer& base);
  std::optional<Published> find_published(const ChainView& view, StepSource& target, Step step);

  std::shared_ptr<Store> store_;
  PublisherOptions options_;
  Runtime runtime_;
  Workers workers_;
  ChainWriter writer_;
  std::optional<StepContents> last_published_;
  RunningPruner pruner_;
  AnchorScheduler anchors_;
};

}  // namespace pulsepack
