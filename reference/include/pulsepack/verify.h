// Checking that a store is intact.
#pragma once

#include "pulsepack/error.h"
#include "pulsepack/origin.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct Fault {
  std::string object;
  ErrorClass error_class{};
  std::string message;  // one line, which starts with the object's key
  Hints hints;
};

struct LostStep {
  Step step{};
  Digest manifest;
  bool abandoned = false;
};

// The steps of a bad chain page, of which only the bounds are known.
struct LostRange {
  Step lowest{};
  Step highest{};
};

struct Damage {
  std::vector<Fault> faults;  // one for each bad object, in order of key
  std::vector<LostStep> lost_steps;
  std::vector<LostRange> lost_ranges;

  bool empty() const { return faults.empty(); }
  // The class with the lowest value. There must be a fault.
  PULSEPACK_API ErrorClass error_class() const;
  // Those of all faults, each once.
  PULSEPACK_API Hints hints() const;
};

struct VerifyOptions {
  std::optional<PublicKey> trust;
  // Also hash every byte, decode every anchor and delta, and check every step's digests. Takes about one
  // checkpoint of scratch space.
  bool deep = false;
};

struct Verified {
  RunId run;
  std::uint64_t generation = 0;
  std::optional<PublicKey> key;  // that signed the chain
  std::uint64_t steps = 0;
  std::uint64_t objects = 0;
  std::uint64_t size = 0;  // of those objects
  Damage damage;
  std::optional<Origin> origin;  // which was checked too, or else the mirror's copy of it
};

// Returns the damage that it finds. Throws if it cannot judge: the chain itself is absent, damaged or
// untrusted, the store cannot be reached, or an object needs a later release.
PULSEPACK_API Verified verify(Store& store, const VerifyOptions& options = {}, const Runtime& runtime = {});

struct VerifyStepOptions {
  StepSelector step;
  std::optional<PublicKey> trust;
  std::optional<std::filesystem::path> against;
  InputOptions input;  // for `against`
};

struct VerifiedStep {
  Step step{};
  Digest manifest;
  CheckedDigests digests;
  std::uint64_t deltas = 0;  // on the path, after its anchor
  // How `against` differs from the step, a line for each file or tensor. It may lack files that were pruned.
  std::vector<std::string> differences;
  std::optional<Digests> local_digests;
  // True only if the tensors are the same, and so is every other file that could hold weights.
  bool same_weights = false;
  std::uint64_t pruned_files = 0;  // which could not be rebuilt
};

// Rebuilds one step as a restore does, and throws what that would, but writes nothing.
PULSEPACK_API VerifiedStep verify_step(Store& store, const VerifyStepOptions& options = {},
                                       const Runtime& runtime = {});

}  // namespace pulsepack
