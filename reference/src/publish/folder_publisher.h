// Publishes checkpoints that lie on disk, each with the one before it as its base.
#pragma once

#include "checkpoint/input_use.h"
#include "publish/step_publisher.h"
#include "trainers/step_name.h"
#include "trainers/trainer_save.h"

namespace pulsepack {

class FolderPublisher {
 public:
  FolderPublisher(std::shared_ptr<Store> store, PublisherOptions options, Runtime runtime);

  StepPublisher& steps() { return steps_; }
  const StepNames& names() const { return names_; }
  const InputOptions& input() const { return steps_.options().input; }
  const Runtime& runtime() const { return steps_.runtime(); }
  InputUse& input_use() { return input_use_; }

  // Throws `bad_checkpoint` unless the files are whole, and still those of `save`.
  std::unique_ptr<LocalCheckpoint> open(const TrainerSave& save);
  Published publish(const SavePlace& place, LocalCheckpoint& target, const StepOptions& options,
                    const FromFolder& from);

  // Says that the store has this checkpoint, so that it can be the base of the next.
  void remember(const SavePlace& place, const Published& published) { last_ = {place, published.manifest}; }

 private:
  void report_remembered_exclusions(const LocalCheckpoint& target);
  void find_waivers(const SavePlace& place, const LocalCheckpoint& target);
  void find_container_segments(LocalCheckpoint& target);

  StepPublisher steps_;
  StepNames names_;
  InputUse input_use_;
  std::set<std::string> reported_exclusions_;
  std::optional<std::pair<SavePlace, Digest>> last_;  // with its manifest
};

}  // namespace pulsepack
