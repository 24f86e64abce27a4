// Getting a step out of a store, into a new directory.
#pragma once

#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct RestoreOptions {
  StepSelector step;
  std::optional<PublicKey> trust;
  Verification verification = Verification::digest;
  std::optional<std::filesystem::path> base;  // local weights, used where they match
  std::vector<std::string> tensors;           // if any: only these tensors, and no other files
  std::vector<std::string> exclude;           // files to leave out
  bool skip_pruned = false;  // also leave out those that were pruned, instead of throwing `pruned`
  // If any: only the files that match. `exclude` and `tensors` choose among those.
  std::vector<std::string> include;
};

struct Restored {
  Step step{};
  Digest manifest;
  CheckedDigests digests;
  std::uint64_t size = 0;
  std::uint64_t files = 0;
  std::uint64_t deltas = 0;  // on the path, after its anchor
  std::vector<std::string> pruned_files;
};

// `out` must be absent or empty. It appears whole and verified, or not at all.
PULSEPACK_API Restored restore(Store& store, const std::filesystem::path& out,
                               const RestoreOptions& options = {}, const Runtime& runtime = {});

}  // namespace pulsepack
