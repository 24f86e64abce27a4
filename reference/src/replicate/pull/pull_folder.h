// The state folder of a pulled directory, as the one process that holds its lock sees it.
#pragma once

#include <set>

#include "checkpoint/state_folder.h"
#include "replicate/pull/records.h"
#include "transfer/step_contents.h"

namespace pulsepack {

class PullFolder {
 public:
  // Creates the folder if need be. Throws `busy` if another puller has it.
  explicit PullFolder(fs::path directory);

  const fs::path& directory() const { return directory_; }
  fs::path path() const { return state_folder_of(directory_); }
  // A journal has this name until its commit begins.
  fs::path prepared_journal() const { return path() / "prepared"; }
  fs::path staging() const { return path() / "staged"; }
  // The same in every run, so that one can take over from another.
  fs::path staged(const std::string& file) const;
  bool is_torn() const { return status_of(journal_of(directory_)).has_value(); }

  // Empty if there is none. These two throw `corrupt`.
  std::optional<ChainMemory> load_memory() const;
  std::optional<HeldRecord> load_held() const;
  void save(const ChainMemory& memory) const;
  void save(const HeldRecord& held) const;

  // Takes a manifest and its pages from the folder, and fetches and keeps those that it lacks.
  StepContents contents(Store& store, const RunId& run, const StepRecord& record,
                        const StepContents* known) const;
  void keep_only_objects_of(const StepContents& contents) const;

  // Waits until no other process reads the directory.
  File lock_for_commit(const Runtime& runtime) const;

 private:
  fs::path objects() const { return path() / "objects"; }
  Bytes object(Store& store, const ObjectRef& ref) const;

  fs::path directory_;
  File lock_;
};

// Does not follow a link at the end of the path.
fs::file_type type_at(const fs::path& path);
std::vector<fs::path> entries_of(const fs::path& directory);
void remove_entries_except(const fs::path& directory, const std::set<fs::path>& wanted);

}  // namespace pulsepack
