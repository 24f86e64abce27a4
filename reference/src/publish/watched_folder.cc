#include "publish/watched_folder.h"

#include <algorithm>

#include "base/fail.h"
#include "base/runtime.h"
#include "base/text.h"
#include "checkpoint/directory_scan.h"

namespace pulsepack {
namespace {

// How much longer than usual to wait for a checkpoint that seems to lack files.
constexpr int kPatienceFactor = 30;

bool is_weights_name(const fs::path& path) {
  constexpr std::array kExtensions = {".safetensors", ".bin",    ".pt",   ".pth",
                                      ".ckpt",        ".distcp", ".gguf", ".npz"};
  return std::ranges::find(kExtensions, path.extension().native()) != kExtensions.end();
}

bool is_temporary_name(const std::string& name) {
  return name.starts_with('.') || name.starts_with("tmp") || name.find(".tmp") != std::string::npos;
}

// Steps, ranks and shard counts appear in file names, and may change.
std::string without_digits(std::string name) {
  std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
  return name;
}

std::set<std::string> names_without_digits(const WatchedCheckpoint& checkpoint) {
  std::set<std::string> names;
  for (const auto& file : checkpoint.files) names.insert(without_digits(file.first));
  return names;
}

}  // namespace

std::map<Step, fs::path> WatchedFolder::list_checkpoints() const {
  std::map<Step, fs::path> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    const fs::path& path = entry->path();
    std::error_code ignored;
    if (is_temporary_name(path.filename()) || path_matches(input_.exclude, path.filename()) ||
        !(entry->is_directory(ignored) || is_weights_name(path))) {
      continue;
    }
    const std::optional<Step> step = step_in_name(path);
    if (step && !found.emplace(*step, path).second) {
      fail(ErrorClass::usage, "both {} and {} look like step {}; leave one out with --exclude",
           quote(found[*step].native()), quote(path.native()), number_of(*step));
    }
  }
  // A trainer may create its folder only at the first save.
  if (error && error != std::errc::no_such_file_or_directory) {
    errno = error.value();
    fail_io("list", folder_);
  }
  return found;
}

void WatchedFolder::look() {
  const std::map<Step, fs::path> found = list_checkpoints();
  std::erase_if(checkpoints_, [&](const auto& known) {
    if (found.contains(known.first)) return false;
    if (!known.second.handled) {
      notify(runtime_,
             fmt::format("{} was deleted before it could be published", quote(known.second.path.native())));
    }
    return true;
  });
  for (const auto& [step, path] : found) {
    WatchedCheckpoint& checkpoint = checkpoints_[step];
    checkpoint.path = path;
    update(checkpoint);
  }
}

void WatchedFolder::update(WatchedCheckpoint& checkpoint) {
  std::map<std::string, FileStatus> files;
  try {
    std::error_code ignored;
    const bool is_directory = fs::is_directory(checkpoint.path, ignored);
    for (ScannedEntry& entry : is_directory ? scan_directory(checkpoint.path, input_.exclude)
                                            : std::vector{scan_file(checkpoint.path)}) {
      entry.status.links = 0;  // a backup by hard link changes nothing
      if (entry.status.is_regular) files.emplace(std::move(entry.path), entry.status);
    }
  } catch (const Error&) {
    // It is being written or deleted. If the fault lasts, publishing it will name the cause.
    files = checkpoint.files;
  }
  if (files == checkpoint.files) {
    checkpoint.unchanged_for += std::max(options_.interval, std::chrono::milliseconds(1));
    return;
  }
  // Trainers also add reports to old checkpoints and delete their optimizer state. Neither is a new save.
  bool saved_again = false;
  for (const auto& [name, status] : files) {
    const auto before = checkpoint.files.find(name);
    if (before != checkpoint.files.end()) {
      saved_again = saved_again || (before->second != status && is_weights_name(name));
    } else if (checkpoint.handled && expected_names_.contains(without_digits(name))) {
      saved_again = saved_again || is_weights_name(name);
    } else if (checkpoint.handled) {
      notify(runtime_, fmt::format("{} came too late to be published; if it belongs to the step, use "
                                   "--ready-file or a longer --settle",
                                   quote((checkpoint.path / name).native())));
    }
  }
  checkpoint = {checkpoint.path, std::move(files), {}, checkpoint.handled && !saved_again};
}

bool WatchedFolder::has_expected_files(const WatchedCheckpoint& checkpoint) const {
  return std::ranges::any_of(checkpoint.files,
                             [](const auto& file) { return is_weights_name(file.first); }) &&
         std::ranges::none_of(
             checkpoint.files,
             [](const auto& file) { return fs::path(file.first).filename().native().starts_with(".tmp"); }) &&
         std::ranges::includes(names_without_digits(checkpoint), expected_names_);
}

bool WatchedFolder::looks_whole(Step step) const {
  const WatchedCheckpoint& checkpoint = checkpoints_.at(step);
  if (!options_.ready_file.empty()) return status_of(checkpoint.path / options_.ready_file).has_value();
  if (checkpoint.files.empty() || checkpoint.unchanged_for < options_.settle) return false;
  const bool trainer_moved_on = checkpoints_.rbegin()->first > step && !checkpoints_.rbegin()->second.handled;
  return has_expected_files(checkpoint) || trainer_moved_on ||
         checkpoint.unchanged_for >= kPatienceFactor * options_.settle;
}

void WatchedFolder::learn_from(const WatchedCheckpoint& whole) {
  expected_names_ = names_without_digits(whole);
}

}  // namespace pulsepack
