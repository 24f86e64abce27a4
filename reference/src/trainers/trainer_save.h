// The names, sizes and times of the files of a trainer's checkpoint, at one moment.
#pragma once

#include <map>

#include "checkpoint/directory_scan.h"
#include "pulsepack/options.h"

namespace pulsepack {

// A directory, a file, or some entries of an output folder, such as the files of its final model.
struct SavePlace {
  fs::path path;
  std::vector<std::string> only;

  // The directories and files that make it up.
  std::vector<fs::path> parts() const;
  // Quoted, for messages.
  std::string describe() const;
  bool operator==(const SavePlace&) const = default;
};

class TrainerSave {
 public:
  TrainerSave() = default;
  TrainerSave(SavePlace place, std::span<const ScannedEntry> entries);
  // Throws as scan_directory() does.
  static TrainerSave scan(const SavePlace& place, const InputOptions& input);

  struct SavedFile {
    FileStatus status;
    FileRole role{};
    fs::path location;

    // Symbolic or hard. Such a file may be shared with older saves.
    bool is_link() const;
    bool operator==(const SavedFile&) const = default;
  };

  const SavePlace& place() const { return place_; }
  const std::map<std::string, SavedFile>& files() const { return files_; }
  const std::vector<std::string>& empty_folders() const { return empty_folders_; }
  bool has(FileRole role) const { return latest_.contains(role); }
  // The role of the files that hold the model: `unknown`, if no format is a known one.
  FileRole model_role() const { return has(FileRole::weights) ? FileRole::weights : FileRole::unknown; }
  bool has_model() const { return has(model_role()); }
  std::optional<std::int64_t> last_written(FileRole role) const {
    return has(role) ? std::optional(latest_.at(role)) : std::nullopt;
  }
  // When its model was last written, in nanoseconds since 1970.
  std::int64_t saved_at() const;
  // When the oldest file of its model was written. An export that is added later does not change this.
  std::int64_t begun_at() const;
  bool is_same_but_for_logs(const TrainerSave& other) const;

 private:
  SavePlace place_;
  std::map<std::string, SavedFile> files_;
  std::vector<std::string> empty_folders_;
  std::map<FileRole, std::int64_t> latest_;  // the time of the newest file with each role
};

}  // namespace pulsepack
