// How old each step is, counted in the full checkpoints that were published after it.
#pragma once

#include "format/manifest.h"
#include "repository/chain_view.h"

namespace pulsepack {

// By the hash of the manifest.
using SaveNotes = std::map<Digest, SaveNote>;

// Steps are given by their index in `records`, which must outlive this.
class StepAges {
 public:
  // Reads the manifests of as many of the newest steps as the policy counts. `notes` is a cache of them.
  StepAges(const ChainView& view, const std::vector<StepRecord>& records, const Retention& retention,
           SaveNotes& notes);

  // The number of live checkpoints after the step. Beyond the policy's largest count, every live step counts.
  // The age of an abandoned step leaves out the steps that a rewind only committed again.
  std::uint64_t age(std::size_t index) const { return ages_[index]; }

  // Reads these manifests in parallel.
  void fetch(const std::vector<std::size_t>& indexes, bool may_be_missing = false);
  const SaveNote& note(std::size_t index);

 private:
  const ChainView& view_;
  const std::vector<StepRecord>& records_;
  SaveNotes& notes_;
  std::vector<std::uint64_t> ages_;
};

}  // namespace pulsepack
