// What the files of a trainer's checkpoint say about whether it is one, and whole
// (docs/reference/trainers.md).
#pragma once

#include <map>
#include <set>

#include "checkpoint/directory_scan.h"
#include "checkpoint/file_names.h"

namespace pulsepack {

// A name that a trainer uses until a save is complete.
bool is_temporary_name(std::string_view name);
// Logs, metrics and pictures, which trainers add to old checkpoints too.
bool is_report_name(std::string_view path);

// One look at a directory or a file.
class TrainerSave {
 public:
  TrainerSave() = default;
  TrainerSave(const fs::path& path, std::span<const ScannedEntry> entries);
  // Throws as scan_directory() does.
  static TrainerSave scan(const fs::path& path, std::span<const std::string> exclude);

  const fs::path& path() const { return path_; }
  const std::map<std::string, FileStatus>& files() const { return files_; }
  std::vector<std::string> names() const;
  // When its weights were last written, in nanoseconds since 1970.
  std::int64_t saved_at() const;

  bool has_weights() const;
  bool has_only_reports() const;

  // What shows that the trainer has not finished it. A missing file that `exclude` names shows nothing.
  std::optional<std::string> unfinished_because(std::span<const std::string> exclude) const;
  // The file that the trainer writes last, if it has a known one.
  std::optional<fs::path> commit_marker() const;
  // Weights that were written after `marker`, so that it may be left from an earlier save.
  std::optional<std::string> newer_than(const fs::path& marker) const;

 private:
  struct Absence;

  std::optional<Absence> unfinished_trainer_checkpoint() const;
  std::optional<Absence> unfinished_distributed_checkpoint() const;
  std::optional<Absence> absent_rank() const;
  std::optional<Absence> lagging_tracker() const;

  fs::path path_;
  std::map<std::string, FileStatus> files_;
};

// "1 of the 2 files like 'rank_0.pt'", if `now` has some but not all of the per-rank files of `before`.
std::optional<std::string> fewer_rank_files(std::span<const std::string> before,
                                            std::span<const std::string> now);

}  // namespace pulsepack
