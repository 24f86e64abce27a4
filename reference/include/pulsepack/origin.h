// Runs that build on a step which they do not hold (spec/origins.md).
#pragma once

#include "pulsepack/options.h"

namespace pulsepack {

// What a fork borrows from, as its chain names it.
struct Origin {
  // "../../sft", "hf://OWNER/NAME", or a place that readers go to only if their user gives it.
  std::string location;
  std::string commit;  // on the hub; the fields below are then not set
  RunId run;
  Digest manifest;
  Step step{};
  std::string pin;  // the tag that keeps that step from being pruned; empty if there is none

  bool is_on_hub() const { return !commit.empty(); }
  bool operator==(const Origin&) const = default;
};

// "step 500 of ../../sft" or "hf://OWNER/NAME@COMMIT", safe to print on a terminal.
PULSEPACK_API std::string describe_origin(const Origin& origin);

// The origin to give a new store. For a store that has this origin already, it only says where that is.
struct OriginOptions {
  std::string location;              // of a store, or hf://OWNER/NAME[@REVISION][/FOLDER]
  std::optional<StepSelector> step;  // of the store; empty: its head
  // Signs the commit that pins the step. Empty: the fork's own key, if that store is signed.
  std::optional<SigningKey> key;
  // Writes no pin, so pruning that store can break the fork.
  bool unprotected = false;
  // Of a model on the hub. It spares downloads wherever it has the hub's bytes.
  std::optional<std::filesystem::path> local_copy;
};

}  // namespace pulsepack
