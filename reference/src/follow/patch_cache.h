// The patches of a shared directory's latest steps, which the rank that fetched them leaves for the other
// ranks.
#pragma once

#include "base/file.h"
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

}  // namespace pulsepack
