// Which steps, edges and files a policy keeps (spec/pruning.md).
#pragma once

#include <set>

#include "prune/step_ages.h"

namespace pulsepack {

// With anchors by cost: the limit on the bytes of the edges that lead to a step of this size. With the chain
// and the manifest, a restore then fetches under five times the step. The floor spares tiny steps useless
// anchors.
inline std::uint64_t most_path_size(std::uint64_t step_size) {
  return std::max<std::uint64_t>(4 * step_size + step_size / 2, 64 * kKiB);
}

// The size of the cheapest path to each step.
class PathSizes {
 public:
  // The cheapest path that ends in a delta from a step that was set. UINT64_MAX if there is none.
  std::uint64_t by_deltas(const StepRecord& record) const;
  // The same, or the record's anchor if that is smaller.
  std::uint64_t of(const StepRecord& record) const;
  std::uint64_t at(Serial serial) const { return sizes_.at(serial); }
  void set(Serial serial, std::uint64_t size) { sizes_[serial] = size; }

 private:
  std::map<Serial, std::uint64_t> sizes_{{kNoBase, 0}};
};

// What the passes of a run have read of immutable objects, so that each pass fetches only what is new.
struct PruneMemory {
  SaveNotes notes;
  ChainPages chain_pages;
  std::map<Digest, std::vector<std::string>> manifest_pages;  // the keys that each kept manifest names
};

struct PruneRules {
  Retention retention;
  // Zero for a full prune. Otherwise this is one of many passes during a run. Such a pass stores the policy,
  // reads only what it changes, and keeps up to this many extra steps to avoid building a bridging delta.
  std::uint64_t slack = 0;
  // For a full disk: keeps whatever old steps it takes to build no new edge.
  bool only_deletes = false;
  bool drops_final_models = false;
  PruneMemory* memory = nullptr;  // kept from one pass to the next
};

struct PrunePlan {
  struct Kept {
    StepRecord record;  // with the edges that stay, and the files that will be dropped
    bool loses_edges = false;
    bool loses_files = false;
    std::optional<Serial> new_edge_base;  // if it needs a new edge; kNoBase for an anchor
    bool is_recent = false;               // it is among the last steps or anchors that the policy counts
    std::uint64_t onward_size = 0;        // the most bytes of deltas from it to a kept step that builds on it
    std::vector<std::string> lost_files;
  };

  std::map<Serial, Kept> kept;
  std::vector<StepRecord> dropped;
  std::vector<EdgeRecord> dropped_edges;  // of both dropped and kept steps
  Serial newest_checkpoint = 0;           // the newest live step that counts as a checkpoint
  std::set<Serial> newest_copies;  // the steps that have the newest copies of the files that are dropped

  bool changes_nothing() const;
};

// `records` are all those of `view`.
PrunePlan plan_pruning(const ChainView& view, const std::vector<StepRecord>& records, const PruneRules& rules,
                       SaveNotes& notes);

}  // namespace pulsepack
