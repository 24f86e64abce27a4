// Listing what a store keeps.
#pragma once

#include <map>

#include "pulsepack/origin.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct KeptDelta {
  Step base{};
  std::uint64_t size = 0;
};

struct KeptStep {
  Step step{};
  Digest manifest;
  Digests digests;
  std::uint64_t size = 0;
  std::int64_t published_at = 0;
  std::map<std::string, std::string> metadata;
  bool abandoned = false;
  std::uint64_t pruned_files = 0;
  std::optional<std::uint64_t> anchor_size;
  std::vector<KeptDelta> deltas;
  std::vector<std::string> tags;
  bool only_in_mirror = false;      // the source has pruned it, and this mirror keeps it
  bool in_doubt = false;            // the trainer may not have finished the save
  bool is_final = false;            // a run's final model, whose number the publisher chose
  std::uint64_t borrowed_size = 0;  // what its anchor takes from the run's origin
};

struct History {
  RunId run;
  std::uint64_t epoch = 0;
  std::uint64_t generation = 0;
  std::vector<PublicKey> keys;  // oldest first; empty if unsigned
  std::optional<Retention> retention;
  std::vector<KeptStep> steps;  // in the order of publishing; the last is the head
  StoreSettings settings;
  std::optional<std::pair<Step, Step>> pruned;  // the lowest and the highest number that was pruned
  std::optional<Origin> origin;
};

struct HistoryOptions {
  std::optional<PublicKey> trust;
  std::uint64_t last = 0;  // only this many of the newest steps; 0: all
};

PULSEPACK_API History read_history(Store& store, const HistoryOptions& options = {},
                                   const Runtime& runtime = {});

}  // namespace pulsepack
