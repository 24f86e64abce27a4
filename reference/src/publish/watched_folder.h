// Tells from repeated looks at a trainer's output folder which checkpoints are whole.
#pragma once

#include <map>
#include <set>

#include "base/file.h"
#include "pulsepack/watch.h"

namespace pulsepack {

struct WatchedCheckpoint {
  fs::path path;
  std::map<std::string, FileStatus> files;
  std::chrono::milliseconds unchanged_for{0};
  bool handled = false;  // published or passed over
  bool refused = false;  // not worth another try until its files change
};

class WatchedFolder {
 public:
  WatchedFolder(fs::path folder, const WatchOptions& options, const InputOptions& input,
                const Runtime& runtime)
      : folder_(std::move(folder)), options_(options), input_(input), runtime_(runtime) {}

  // To be called once an interval.
  void look();

  std::map<Step, WatchedCheckpoint>& checkpoints() { return checkpoints_; }
  bool looks_whole(Step step) const;
  // Later checkpoints are expected to have files like this one's.
  void learn_from(const WatchedCheckpoint& whole);

 private:
  std::map<Step, fs::path> list_checkpoints() const;
  void update(WatchedCheckpoint& checkpoint);
  bool has_expected_files(const WatchedCheckpoint& checkpoint) const;

  fs::path folder_;
  const WatchOptions& options_;
  const InputOptions& input_;
  const Runtime& runtime_;
  std::map<Step, WatchedCheckpoint> checkpoints_;
  std::set<std::string> expected_names_;
};

}  // namespace pulsepack
