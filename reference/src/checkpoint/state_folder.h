// The files by which `pull` and `restore` tell other processes the state of a directory
// (spec/local-copies.md).
#pragma once

#include "base/file.h"
#include "format/layout.h"

namespace pulsepack {

inline fs::path state_folder_of(const fs::path& directory) { return directory / kStateFolder; }

// Readers of the directory lock this file shared, and `pull` locks it exclusively while it commits.
inline fs::path commit_lock_of(const fs::path& directory) {
  return state_folder_of(directory) / "commit.lock";
}

// Exists exactly while the directory may be between two steps.
inline fs::path journal_of(const fs::path& directory) { return state_folder_of(directory) / "journal"; }

// Lies in a directory while `restore` moves the files into it one by one.
constexpr std::string_view kUnfinishedMarker = "UNFINISHED.pulsepack";

}  // namespace pulsepack
