// Deleting a checkpoint from the trainer's disk, once it has been read back from the store.
#pragma once

#include "chain/chain_reader.h"
#include "pipeline/block_pass.h"
#include "repository/planner.h"
#include "trainers/trainer_save.h"

namespace pulsepack {

// A checkpoint on the disk, and its step in the store.
struct StoredSource {
  SavePlace place;
  Step step{};
  Digest manifest;
  bool operator==(const StoredSource&) const = default;
};

// Deletes checkpoints one after another. It trusts what it has read of the store, so it serves for one pass.
class SourceRemover {
 public:
  // A checkpoint that had all the bytes of its step, as this path gives them.
  struct ReadBack {
    StoredSource source;
    std::map<std::string, FileStatus> files;
    std::vector<Hop> path;
  };

  SourceRemover(ChainReader& chain, Workers& workers) : chain_(chain), workers_(workers) {}

  // Rebuilds the step from the store alone, and compares every byte with the checkpoint, excluded files too.
  // A file that the user's rule has pruned from the step must have the manifest's hash. Reading back takes
  // long, so `needed_because` is asked after it. Throws if the checkpoint has to stay.
  //
  // `next` is the checkpoint that is likely to go after this one. It is read back now too, while this one can
  // stand in for the start of its path.
  void remove(const StoredSource& source, const std::optional<StoredSource>& next,
              const std::function<std::optional<std::string>()>& needed_because);

 private:
  ChainReader& chain_;
  Workers& workers_;
  std::optional<ReadBack> ahead_;
};

// Deletes what a removal in this folder left behind when it was killed.
void finish_removals(const fs::path& folder, const Runtime& runtime);

}  // namespace pulsepack
