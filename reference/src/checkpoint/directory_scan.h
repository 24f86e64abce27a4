// Finding the files of a checkpoint on disk, and noticing that they change.
#pragma once

#include <string>

#include "base/file.h"
#include "checkpoint/file_names.h"
#include "pulsepack/options.h"

namespace pulsepack {

struct ScannedEntry {
  std::string path;   // as the checkpoint names it
  fs::path location;  // where to open it
  FileStatus status;  // all zero for an empty directory
};

enum class Links {
  of_models,  // refuses a link out of the checkpoint, unless it leads to a file of a model
  all,
  usable,  // all, but passes over whatever cannot be part of a checkpoint, such as a link to nothing
};

inline Links links_of(const InputOptions& options) {
  return options.follow_links ? Links::all : Links::of_models;
}

// Lists regular files and empty directories, in bytewise order of path, following symbolic links. What is
// excluded counts as absent, and so do state folders and temporary files. Throws `bad_checkpoint` or `limit`.
// Unless `only` is empty, it names the entries of `root` that count. No file is opened.
std::vector<ScannedEntry> scan_directory(const fs::path& root, std::span<const std::string> exclude,
                                         std::vector<std::string>* excluded = nullptr,
                                         std::span<const std::string> only = {}, Links links = Links::all);

// Whether the result of a scan has this regular file.
bool holds_file(std::span<const ScannedEntry> entries, const std::string& path);

// The entry for one file that was given directly, under its own name.
ScannedEntry scan_file(const fs::path& location);

// File times advance only every few milliseconds. Waits until any further write would change them.
void wait_until_writes_show(std::span<const ScannedEntry> entries);

// Throws `bad_checkpoint`: "LOCATION `event` while the checkpoint was being read".
[[noreturn]] void fail_changed(const fs::path& location, std::string_view event);

// Throws `bad_checkpoint` unless `now` is the status of the same file with the same contents.
void check_same_file(const ScannedEntry& entry, const std::optional<FileStatus>& now);

}  // namespace pulsepack
