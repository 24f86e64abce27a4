#include "publish/watched_folder.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "trainers/output_folder.h"

namespace pulsepack {

using std::chrono::milliseconds;

milliseconds WatchedFolder::patience() const { return 30 * options_.settle; }

void WatchedFolder::say_once(const std::string& notice) {
  if (said_.insert(notice).second) notify(publisher_.runtime(), notice);
}

void WatchedFolder::pass_over(const fs::path& path, const std::string& reason) {
  say_once(fmt::format("passing over {}: {}", quote(path.native()), reason));
}

void WatchedFolder::look(milliseconds elapsed) {
  const OutputFolder listing = list_output_folder(folder_, publisher_.names(), publisher_.input().exclude);
  for (const std::string& name : listing.excluded) publisher_.input_use().note_excluded(name);
  for (const auto& [path, reason] : listing.passed_over) pass_over(path, reason);
  std::map<fs::path, milliseconds> temporary_for;
  for (const fs::path& path : listing.temporary) {
    if ((temporary_for[path] = temporary_for_[path] + elapsed) >= patience())
      pass_over(path, "its name is a temporary one");
  }
  temporary_for_ = std::move(temporary_for);

  std::erase_if(checkpoints_, [&](const auto& known) {
    const fs::path& path = known.second.save.path();
    if (listing.checkpoints.contains(known.first)) return false;
    if (!known.second.is_handled && !listing.passed_over.contains(path))
      say_once(fmt::format("{} was deleted before it could be published", quote(path.native())));
    return true;
  });
  for (const auto& [step, path] : listing.checkpoints) {
    WatchedCheckpoint& checkpoint = checkpoints_[step];
    if (checkpoint.save.path() != path) checkpoint = {.save = TrainerSave(path, {})};
    update(checkpoint, elapsed);
  }
  has_looked_ = true;
}

void WatchedFolder::update(WatchedCheckpoint& checkpoint, milliseconds elapsed) {
  TrainerSave now = checkpoint.save;
  checkpoint.scan_fault.reset();
  try {
    now = TrainerSave::scan(now.path(), publisher_.input().exclude);
  } catch (const Error& error) {
    checkpoint.scan_fault = error.what();
  }
  if (now.files() == checkpoint.save.files()) {
    checkpoint.unchanged_for += elapsed;
    checkpoint.next_try_in -= elapsed;
    return;
  }
  if (has_looked_) note_changes(checkpoint, now);
  checkpoint.save = std::move(now);
  checkpoint.unchanged_for = checkpoint.next_try_in = {};
  checkpoint.waits_because.reset();
}

void WatchedFolder::note_changes(WatchedCheckpoint& checkpoint, const TrainerSave& now) {
  const std::map<std::string, FileStatus>& before = checkpoint.save.files();
  std::vector<std::string> changed;
  for (const auto& [name, status] : now.files()) {
    if (const auto known = before.find(name); known == before.end() || known->second != status)
      changed.push_back(name);
  }
  // Trainers also add reports to old checkpoints and delete their optimizer state. Neither is a new save.
  const bool is_new_save = std::ranges::any_of(changed, [&](const std::string& name) {
    return is_weights_name(name) || (!now.has_weights() && !is_report_name(name));
  });
  if (!is_new_save) {
    for (const std::string& name : checkpoint.is_handled ? changed : std::vector<std::string>()) {
      say_once(
          fmt::format("{} came too late to be published; if it belongs to the step, use --ready-file or a "
                      "longer --settle",
                      quote((now.path() / name).native())));
    }
    return;
  }
  const bool saves_over = std::ranges::any_of(
      changed, [&](const std::string& name) { return is_weights_name(name) && before.contains(name); });
  if (checkpoint.is_handled && saves_over) {
    for (const auto& [name, status] : before) {
      if (is_weights_name(name)) checkpoint.outdated.insert(name);
    }
  }
  std::erase_if(checkpoint.outdated, [&](const std::string& name) {
    return !now.files().contains(name) || std::ranges::binary_search(changed, name);
  });
  // Weights that are only added to an old step, such as an export, do not mean that the trainer went back.
  if (checkpoint.is_handled && !saves_over && checkpoint.save.has_weights() &&
      &checkpoint != &checkpoints_.rbegin()->second) {
    say_once(fmt::format("{} came too late to be published", quote((now.path() / changed.front()).native())));
    return;
  }
  checkpoint.is_handled = false;
  checkpoint.seen_saved = true;
}

Saves WatchedFolder::saves() const {
  Saves saves;
  for (const auto& [step, checkpoint] : checkpoints_) saves[step] = &checkpoint.save;
  return saves;
}

std::optional<std::string> WatchedFolder::doubt_about_files(const WatchedCheckpoint& checkpoint) const {
  const std::vector<std::string> names = checkpoint.save.names();
  if (!checkpoint.save.has_weights()) return "it has no file that looks like weights";
  std::set<std::string> kinds;
  for (const std::string& name : names) {
    if (fs::path(name).filename().native().starts_with(".tmp"))
      return fmt::format("it holds {}", quote(name));
    kinds.insert(without_digits(name));
  }
  for (const std::string& name : last_whole_) {
    if (!kinds.contains(without_digits(name)))
      return fmt::format("it has no file like {}, as the step before had", quote(name));
  }
  return std::nullopt;
}

Wholeness WatchedFolder::wholeness_of(Step step, bool had_step) const {
  const WatchedCheckpoint& checkpoint = checkpoints_.at(step);
  const TrainerSave& save = checkpoint.save;
  if (checkpoint.scan_fault) return {false, checkpoint.scan_fault};
  const bool has_ready_file = !options_.ready_file.empty();
  const std::optional<fs::path> marker =
      has_ready_file ? save.path() / options_.ready_file : save.commit_marker();
  const std::optional<FileStatus> marked = marker ? status_of(*marker) : std::nullopt;
  if (has_ready_file && !marked) return {false, fmt::format("it has no file {}", quote(options_.ready_file))};
  if (save.has_only_reports()) return {false, "it holds no weights"};
  if (auto reason = save.unfinished_because(publisher_.input().exclude)) return {false, std::move(reason)};
  // A file is created empty, and then written.
  const bool is_ready = has_ready_file && (marked->size != 0 || marker->extension() != ".json");
  if (!is_ready && checkpoint.unchanged_for < options_.settle) return {};

  std::optional<std::string> doubt;
  if (const std::optional<std::string> newer = marked ? save.newer_than(*marker) : std::nullopt) {
    doubt = fmt::format("{} is newer than {}, so it may be a mixture of two saves", quote(*newer),
                        quote(marker->filename().native()));
    // A first save cannot be a mixture, but it can be a copy that did not keep the files' order.
    if (had_step) return {false, std::move(doubt)};
  } else if (!marked && !checkpoint.outdated.empty()) {
    doubt = fmt::format("{} is still that of an earlier save", quote(*checkpoint.outdated.begin()));
  } else if (const auto fewer = marked ? std::nullopt : fewer_rank_files(last_whole_, save.names())) {
    doubt = fmt::format("it has {} that the step before had", *fewer);
  } else if (!marked) {
    doubt = doubt_about_files(checkpoint);
  }
  const bool trainer_moved_on =
      std::any_of(checkpoints_.upper_bound(step), checkpoints_.end(), [&](const auto& later) {
        return !later.second.is_handled && later.second.save.has_weights() &&
               (!had_step || later.second.save.saved_at() > save.saved_at());
      });
  const bool has_waited = checkpoint.unchanged_for >= (trainer_moved_on ? options_.settle : patience());
  return {!doubt || has_waited, std::move(doubt)};
}

void WatchedFolder::report_at_end() {
  for (const auto& [path, age] : temporary_for_) pass_over(path, "its name is a temporary one");
  for (const auto& [step, checkpoint] : checkpoints_) {
    if (checkpoint.is_handled) continue;
    say_once(fmt::format("{} was not published{}{}", quote(checkpoint.save.path().native()),
                         checkpoint.waits_because ? ": " : "", checkpoint.waits_because.value_or("")));
  }
}

}  // namespace pulsepack
