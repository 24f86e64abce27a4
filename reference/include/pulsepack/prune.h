// Dropping steps, files and abandoned uploads from a store.
#pragma once

#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack {

enum class Sweep {
  none,
  old_orphans,  // those of attempts that began many commits ago
  all_orphans,  // for a store without writers: an upload that is under way will fail, and has to be repeated
};

struct PruneOptions {
  WriterOptions writer;
  EncodingOptions encoding;            // of the anchors and deltas that take the place of dropped ones
  std::optional<Retention> retention;  // empty: the policy stored in the chain
  Sweep sweep = Sweep::none;
  bool dry_run = false;  // do all the work that gives exact figures, but write nothing; needs no key
};

struct ObjectTally {
  std::uint64_t count = 0;
  std::uint64_t size = 0;
  bool operator==(const ObjectTally&) const = default;
};

struct Pruned {
  std::vector<Step> dropped_steps;  // in the order of publishing
  std::vector<Step> trimmed_steps;  // those that stay, and lose files
  std::uint64_t kept_steps = 0;
  std::uint64_t dropped_anchors = 0;
  std::uint64_t new_anchors = 0;
  std::uint64_t new_deltas = 0;
  // These two leave out the chain and its pages.
  ObjectTally deleted;
  ObjectTally written;
  ObjectTally orphans;
  ObjectTally recent_orphans;  // left alone, because a writer may be about to commit them
  bool operator==(const Pruned&) const = default;
};

// Throws `usage` if there is neither a policy nor a sweep to apply. Every step that stays can be restored at
// every moment, whenever this is stopped.
PULSEPACK_API Pruned prune(Store& store, const PruneOptions& options = {}, const Runtime& runtime = {});

}  // namespace pulsepack
