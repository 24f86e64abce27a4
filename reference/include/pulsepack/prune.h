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
  bool dry_run = false;  // report exact figures, but write nothing; needs no key
};

struct ObjectTally {
  std::uint64_t count = 0;
  std::uint64_t size = 0;
  bool operator==(const ObjectTally&) const = default;
};

struct DroppedFiles {
  Step step{};
  std::vector<std::string> paths;
  bool operator==(const DroppedFiles&) const = default;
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
  ObjectTally recent_orphans;                 // left alone, because a writer may be about to commit them
  std::vector<Step> dropped_abandoned_steps;  // those of `dropped_steps` that a rewind had abandoned
  std::vector<DroppedFiles> dropped_files;    // for each of `trimmed_steps`
  bool operator==(const Pruned&) const = default;
};

// One phrase for each kind of thing that was dropped, such as "3 steps: 1-3".
PULSEPACK_API std::vector<std::string> list_deletions(const Pruned& pruned);
// The same as one sentence. Empty if nothing was dropped.
PULSEPACK_API std::string describe_deletions(const Pruned& pruned);

// Throws `usage` if there is neither a policy nor a sweep to apply. Every step that stays can be restored at
// every moment, whenever this is stopped. Deletes nothing if what takes its place is damaged.
PULSEPACK_API Pruned prune(Store& store, const PruneOptions& options = {}, const Runtime& runtime = {});

}  // namespace pulsepack
