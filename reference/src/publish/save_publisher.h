// Decides what one save of a trainer is to the store, and acts on it (docs/reference/trainers.md).
#pragma once

#include "publish/save_checks.h"

namespace pulsepack {

class SavePublisher {
 public:
  using Callback = std::function<void(const Published&)>;

  SavePublisher(FolderPublisher& publisher, RunHistory& history, StepOptions options, Callback on_published)
      : publisher_(publisher),
        history_(history),
        options_(std::move(options)),
        on_published_(std::move(on_published)) {}

  const StepOptions& options() const { return options_; }

  // Leaves the save stored, passed over or refused. Errors in reading it, and those of the store, are thrown.
  void consider(TrackedSave& tracked, const Surroundings& around);
  SaveChecks& checks() { return checks_; }

  void say_once(const std::string& notice);
  void pass_over(const std::string& described, const std::string& reason);

 private:
  enum class Way { add, replace, rewind };

  void consider_checkpoint(TrackedSave& tracked, const Surroundings& around);
  void consider_unnumbered(TrackedSave& tracked, const Surroundings& around);
  // Empty if that has settled it.
  std::optional<Way> way_to_taken_step(TrackedSave& tracked, Standing& standing, const Surroundings& around);
  std::optional<Way> way_to_resave(TrackedSave& tracked, const Standing& standing);

  void publish(TrackedSave& tracked, LocalCheckpoint& local, std::optional<Step> step, Way way,
               bool in_doubt);
  void mark_stored(TrackedSave& tracked, const Published& published, bool in_doubt);
  void mark_stored(TrackedSave& tracked, const StepRecord& record);
  void pass_over(TrackedSave& tracked, const std::string& reason);

  FolderPublisher& publisher_;
  RunHistory& history_;
  StepOptions options_;
  Callback on_published_;
  SaveChecks checks_{publisher_, history_, options_};
  std::set<std::string> said_;
};

}  // namespace pulsepack
