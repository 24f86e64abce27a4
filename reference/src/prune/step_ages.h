// How old each step is, counted in the checkpoints that can take its place.
#pragma once

#include "chain/chain_view.h"
#include "format/manifest.h"

namespace pulsepack {

// By the hash of the manifest.
using SaveNotes = std::map<Digest, SaveNote>;

// Steps are given by their index in `records`, which must outlive this.
class StepAges {
 public:
  // Reads the manifests of as many of the newest steps as the policy counts, but for those in `notes`.
  StepAges(const ChainView& view, const std::vector<StepRecord>& records, const Retention& retention,
           SaveNotes& notes);

  // The number of live checkpoints after the step. Past what the policy counts, any live step is taken for
  // one. For an abandoned step, one that a rewind only restated does not count.
  std::uint64_t age(std::size_t index) const { return ages_[index]; }

  // Reads these manifests in parallel. One that is absent is an error, unless its step is to go.
  void fetch(const std::vector<std::size_t>& indexes, bool are_to_go = false);
  const SaveNote& note(std::size_t index);

 private:
  const ChainView& view_;
  const std::vector<StepRecord>& records_;
  SaveNotes& notes_;
  std::vector<std::uint64_t> ages_;
};

}  // namespace pulsepack
