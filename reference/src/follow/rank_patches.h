// The patches of a shared directory's latest steps, which the rank that fetched them leaves for the other
// ranks.
#pragma once

#include "base/file.h"
#include "pipeline/step_contents.h"
#include "pulsepack/follower.h"
#include "pulsepack/pull.h"

namespace pulsepack {

// The changes between two steps with the same tensors. An open one stays readable after the cache deletes it.
class PatchFile {
 public:
  PatchFile(const fs::path& path, std::size_t tensor_count);

  // Sets the indices and the values, both to nothing if the tensor is unchanged. Throws `corrupt`.
  void read(std::size_t tensor, TensorPatch& patch) const;

 private:
  File file_;
  std::size_t tensor_count_;
};

// The caller holds the ranks' lock. A crash may lose files, since the ranks can then get dense patches.
class PatchCache {
 public:
  struct Entry {
    std::uint64_t number = 0;
    Digest from;
    Digest to;
    fs::path path;
  };

  explicit PatchCache(fs::path folder);

  std::optional<Entry> newest() const;
  // Also deletes old files, to keep at most eight, and at most half the size of the step.
  void add(const PreparedUpdate& update);
  // Oldest first. Empty if the files do not lead all the way.
  std::vector<Entry> path_between(const Digest& from, const Digest& to) const;

 private:
  fs::path folder_;
  std::vector<Entry> entries_;  // newest first
};

// Builds a rank's patches to a step from the cache and the files of the shared directory. Takes no lock, and
// checks all that it reads from the directory against the manifest.
struct RankPatches {
  fs::path directory;
  StepContents target;
  // Each of the rank's tensors is at one of these steps. Empty if nothing is known.
  std::vector<StepContents> current;
  // From the current step to the target; empty if the cache has no such path.
  std::vector<PatchFile> path;
  std::optional<PatchFile> latest;  // the newest patch, possibly not yet applied to the directory

  std::optional<TensorPatch> patch(std::size_t tensor) const;
  TensorPatch whole(std::size_t tensor) const;
};

}  // namespace pulsepack
