// The state folder of a pulled directory, as the one process that holds its lock sees it.
#pragma once

#include <set>

#include "base/file_lock.h"
#include "checkpoint/state_folder.h"
#include "pipeline/step_contents.h"
#include "pull/records.h"

namespace pulsepack {

// Exists once a puller has committed a step in the directory.
inline fs::path current_record_of(const fs::path& directory) { return state_folder_of(directory) / "held"; }

class PullFolder {
 public:
  // Creates the folder if need be. Throws `busy` if another puller has it.
  explicit PullFolder(fs::path directory);

  const fs::path& directory() const { return directory_; }
  const FileLock& lock() const { return lock_; }
  fs::path path() const { return state_folder_of(directory_); }
  // A journal has this name until its commit begins.
  fs::path prepared_journal() const { return path() / "prepared"; }
  fs::path current_record() const { return current_record_of(directory_); }
  fs::path staging() const { return path() / "staged"; }
  // Where a new file is written before the commit. The name is fixed, so that a restarted pull can resume it.
  fs::path staged(const std::string& file) const;
  bool is_torn() const { return status_of(journal_of(directory_)).has_value(); }

  // Empty if there is none. Throws `corrupt`.
  std::optional<CurrentRecord> load_current() const;
  void save(const CurrentRecord& current) const;

  // Reads a manifest and its pages, with the folder as a cache.
  StepContents contents(const Repository& repository, const RunId& run, const StepRecord& record,
                        const StepContents* known) const;
  void keep_only_objects_of(const StepContents& contents) const;

  // Waits until no other process reads the directory.
  FileLock lock_for_commit(const Runtime& runtime) const;

 private:
  fs::path objects() const { return path() / "objects"; }
  Bytes object(const Repository& repository, const ObjectRef& ref) const;

  fs::path directory_;
  FileLock lock_;
};

// The newest chain that a directory has seen. Loading needs no lock, and throws `corrupt`.
std::optional<LastSeenChain> load_last_seen(const fs::path& directory);
void save_last_seen(const fs::path& directory, const LastSeenChain& seen);
void forget_last_seen(const fs::path& directory);

// Removes the temporary files that a killed process has left in the state folder.
void remove_temporaries(const fs::path& directory);

// Does not follow a link at the end of the path.
fs::file_type type_at(const fs::path& path);
void remove_entries_except(const fs::path& directory, const std::set<fs::path>& wanted);

}  // namespace pulsepack
