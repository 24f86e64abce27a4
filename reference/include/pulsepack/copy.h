// Keeping a mirror of a store.
#pragma once

#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct CopyOptions {
  std::optional<PublicKey> trust;
  bool single_writer = false;  // as in WriterOptions, for the destination
  // Afterwards, remove from the destination what the source has pruned. Otherwise those steps stay
  // restorable.
  bool delete_dropped = false;
};

struct Copied {
  Step head{};
  std::uint64_t generation = 0;
  bool was_current = false;   // nothing had to be written
  std::uint64_t objects = 0;  // written, the chain among them
  std::uint64_t size = 0;
  std::uint64_t deleted_objects = 0;
  std::uint64_t deleted_size = 0;
  std::uint64_t mended_objects = 0;  // written again, because the destination had lost them
  std::vector<Step> deleted_steps;   // ascending
};

// Brings `destination` up to `source`'s chain, or leaves its chain as it was. Throws `rollback` unless the
// source continues what the destination has. Also throws, once the chain is in place, if a step that only
// the destination keeps has lost an object.
PULSEPACK_API Copied copy_store(Store& source, Store& destination, const CopyOptions& options = {},
                                const Runtime& runtime = {});

}  // namespace pulsepack
