// Publishes, passes over or refuses one save of a trainer (docs/reference/trainers.md).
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

  // Leaves the save stored, passed over or refused. Errors in reading it, and those of the store, are thrown.
  void consider(TrackedSave& tracked, const SaveContext& context);
  SaveChecks& checks() { return checks_; }

  void notify_once(NoticeKind kind, const std::string& text, const Hints& hints = {});
  void pass_over(const std::string& described, const std::string& reason, const Hints& hints = {});

 private:
  enum class Action { add, replace, rewind };

  void consider_checkpoint(TrackedSave& tracked, const SaveContext& context);
  void consider_unnumbered(TrackedSave& tracked, const SaveContext& context);
  // These return nothing if they have marked the save as stored, passed over or refused.
  std::optional<Action> action_for_stored_step(TrackedSave& tracked, StepMatch& match,
                                               const SaveContext& context);
  std::optional<Action> action_for_other_weights(TrackedSave& tracked, const StepMatch& match);

  void publish(TrackedSave& tracked, LocalCheckpoint& local, std::optional<Step> step, Action action,
               bool in_doubt);
  void mark_stored(TrackedSave& tracked, const Published& published, bool in_doubt);
  void mark_stored(TrackedSave& tracked, const StepRecord& record);
  void pass_over(TrackedSave& tracked, const std::string& reason);

  FolderPublisher& publisher_;
  RunHistory& history_;
  StepOptions options_;
  Callback on_published_;
  SaveChecks checks_{publisher_, history_, options_};
  std::set<std::string> notified_;
};

}  // namespace pulsepack
