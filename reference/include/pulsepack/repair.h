// Mending a damaged store.
#pragma once

#include "pulsepack/verify.h"

namespace pulsepack {

struct RepairOptions {
  WriterOptions writer;  // a signed store's key is needed only where identical bytes cannot be put back
  std::vector<std::shared_ptr<Store>> mirrors;
  std::vector<std::filesystem::path> checkpoints;  // copies of any kept steps
  InputOptions input;
  EncodingOptions encoding;  // coding again gives identical bytes only with the publisher's settings
  // Replace a lost chain with a mirror's even if the store shows that there were later commits.
  bool accept_older_chain = false;
};

enum class Remedy {
  mirror,   // identical bytes from a mirror
  recoded,  // identical bytes, made again from another path or a checkpoint
  commit,   // a new chain no longer names the object
};

struct MendedObject {
  std::string object;
  Remedy remedy{};
};

struct Repaired {
  std::vector<MendedObject> mended;  // in order of key
  std::vector<Step> new_edges;       // the steps that were given an anchor or a delta
  Damage damage;                     // what is left
};

// Finds damage as a deep verify does, and mends what it can. Deletes nothing, and keeps every step.
PULSEPACK_API Repaired repair(Store& store, const RepairOptions& options = {}, const Runtime& runtime = {});

struct RecoveredChain {
  std::uint64_t epoch = 0;
  Step head{};
  std::uint64_t steps = 0;
  std::uint64_t abandoned_steps = 0;  // among those
  std::vector<std::string> left_out;  // a line for each object that could not be placed, and why
  std::vector<std::string> caveats;   // how the new chain may differ from the lost one
  Hints hints;                        // what to do about the last caveat
};

// Builds a new chain from a listing, for a store whose chain, or a page of it, is lost. Signs with
// `options.writer.key` if there is one. The store's spare of the chain, or a mirror's chain, supplies the
// tags, the policy and the order of the steps. Where those are in doubt, the tag "recovery-hold" keeps every
// step.
PULSEPACK_API RecoveredChain recover_chain(Store& store, const RepairOptions& options,
                                           const Runtime& runtime = {});

}  // namespace pulsepack
