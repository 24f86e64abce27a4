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

  // Takes the step from the name, unless the options have one.
  Published publish(const fs::path& checkpoint, const StepOptions& options);
  // Throws `bad_checkpoint` unless the files are still those of `save`.
  Published publish(const TrainerSave& save, const StepOptions& options);

  // Says that the store has this checkpoint already, so that it can be the base of the next.
  Published remember(const fs::path& checkpoint, Published published);
  // Applies `keep_sources` to the checkpoints that this publisher has found in the store, or put there.
  void free_sources();

 private:
  Published publish_opened(const fs::path& checkpoint, LocalCheckpoint& target, const StepOptions& options);
  std::optional<Published> find_unnumbered(LocalCheckpoint& target, const StepName& name,
                                           const StepOptions& options);

  void cut_containers(LocalCheckpoint& target);

  StepPublisher steps_;
  StepNames names_;
  InputUse input_use_;
  fs::path last_path_;
  std::optional<Digest> last_manifest_;
  std::map<Step, std::pair<fs::path, Digest>> sources_;  // with their manifests
};

}  // namespace pulsepack
