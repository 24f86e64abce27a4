#include "publish/checkpoint_series.h"

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "publish/run_history.h"
#include "trainers/output_folder.h"

namespace pulsepack {
namespace {

class Series {
 public:
  Series(FolderPublisher& publisher, StepOptions options, std::function<void(const Published&)> on_published)
      : publisher_(publisher), options_(std::move(options)), on_published_(std::move(on_published)) {}

  void add_output_folder(const fs::path& folder) {
    const OutputFolder listing = list_output_folder(folder, publisher_.names(), publisher_.input().exclude);
    notify(publisher_.runtime(),
           fmt::format("{} holds a run's checkpoints, so each is a step; with --step the whole folder is one",
                       quote(folder.native())));
    for (const std::string& name : listing.excluded) publisher_.input_use().note_excluded(name);
    for (const auto& [path, reason] : listing.passed_over) pass_over(path, reason);
    for (const fs::path& path : listing.temporary) pass_over(path, "its name is a temporary one");
    for (const auto& [step, path] : listing.checkpoints) {
      if (TrainerSave::scan(path, publisher_.input().exclude).has_only_reports()) {
        pass_over(path, "it holds no weights");
      } else {
        add(step, path);
      }
    }
  }

  void add(Step step, fs::path path) {
    const auto [kept, is_first] = paths_.emplace(step, path);
    if (is_first || normal_path(kept->second) == normal_path(path)) return;
    const std::optional<fs::path> later = later_save(kept->second, path);
    if (!later) {
      fail(ErrorClass::usage, "both {} and {} look like step {}; give one, or the folder that holds both",
           quote(kept->second.native()), quote(path.native()), number_of(step));
    }
    if (later == path) std::swap(kept->second, path);
    pass_over(path,
              fmt::format("{} is a later save of step {}", quote(kept->second.native()), number_of(step)));
  }

  bool is_empty() const { return paths_.empty(); }

  // `last_was_named` tells whether the user chose where the series ends.
  void publish(bool last_was_named) {
    std::map<Step, TrainerSave> scanned;
    Saves saves;
    for (const auto& [step, path] : paths_) {
      try {
        saves[step] = &(scanned[step] = TrainerSave::scan(path, publisher_.input().exclude));
      } catch (const Error&) {
        // Publishing it will report the error, after the earlier steps are committed.
        saves[step] = &(scanned[step] = TrainerSave(path, {}));
      }
    }
    for (const auto& [step, path] : paths_) {
      if (status_of(path)) {
        publish_one(step, saves, last_was_named && step == paths_.rbegin()->first);
      } else {
        pass_over(path, "it was deleted meanwhile");
      }
    }
  }

 private:
  void publish_one(Step step, const Saves& saves, bool ends_series) {
    using Kind = Standing::Kind;
    const TrainerSave& save = *saves.at(step);
    if (!history_) history_.emplace(publisher_);
    // Once this command has rewound, all that was saved later belongs to the new branch.
    const Standing standing =
        history_->standing_of(step, saves, rewound_at_ && save.saved_at() >= *rewound_at_);
    options_.step = step;
    if (standing.kind == Kind::left_behind) return pass_over(save.path(), standing.reason);
    if (standing.record && !(options_.rewind && (standing.kind == Kind::repeated || ends_series))) {
      on_published_(publisher_.remember(save.path(), publisher_.steps().as_already_published(
                                                         *history_->view(), *standing.record, options_)));
    } else if (standing.kind == Kind::missed && !options_.rewind) {
      StepOptions older = options_;
      older.insert = true;
      on_published_(publisher_.publish(save.path(), older));
      history_.reset();
    } else {
      on_published_(publisher_.publish(save.path(), options_));
      if (standing.kind != Kind::is_new) rewound_at_ = save.saved_at();
      history_.reset();
    }
    options_.base.reset();
  }

  void pass_over(const fs::path& path, const std::string& reason) const {
    notify(publisher_.runtime(), fmt::format("passing over {}: {}", quote(path.native()), reason));
  }

  FolderPublisher& publisher_;
  StepOptions options_;
  std::function<void(const Published&)> on_published_;
  std::map<Step, fs::path> paths_;
  std::optional<RunHistory> history_;
  std::optional<std::int64_t> rewound_at_;
};

}  // namespace

void publish_series(FolderPublisher& publisher, std::span<const fs::path> paths, StepOptions options,
                    const std::function<void(const Published&)>& on_published) {
  if (options.step && paths.size() > 1)
    fail(ErrorClass::usage, "--step names one step, but several checkpoints were given");
  Series series(publisher, options, on_published);
  std::vector<fs::path> unnumbered;
  bool has_output_folder = false;
  for (const fs::path& path : paths) {
    if (paths.size() > 1 && !status_of(path))
      fail(ErrorClass::not_found, "there is no checkpoint at {}", quote(path.native()));
    if (!options.step && is_output_folder(path, publisher.names(), publisher.input().exclude)) {
      series.add_output_folder(path);
      has_output_folder = true;
      continue;
    }
    // A checkpoint that is named by itself is never passed over.
    const StepName name = paths.size() > 1 ? publisher.names().read(path) : StepName{};
    if (!name.doubt.empty()) {
      fail(ErrorClass::usage,
           "{}; publish it by itself with --step, or say where the steps are with --step-pattern",
           name.doubt);
    }
    if (name.step) {
      series.add(*name.step, path);
    } else {
      unnumbered.push_back(path);
    }
  }
  if (!unnumbered.empty() && !series.is_empty()) {
    fail(ErrorClass::usage, "{} has no step number in its name, while others have; publish it by itself",
         quote(unnumbered.front().native()));
  }
  series.publish(!has_output_folder);
  for (const fs::path& path : unnumbered) {
    // The user has not chosen this number, so it is no attempt to replace a step.
    options.insert = options.insert || !options.step;
    on_published(publisher.publish(path, options));
    options.base.reset();
  }
  publisher.free_sources();
}

}  // namespace pulsepack
