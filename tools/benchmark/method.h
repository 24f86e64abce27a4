// A way to send a checkpoint, and the ways that the benchmark compares.
#pragma once

#include <memory>

#include "recipe_coder.h"
#include "snapshot.h"
#include "transfer/block_pass.h"

namespace pulsepack::bench {

class Method {
 public:
  virtual ~Method() = default;

  // Keeps what it would send, and returns the size of the payloads. `base` has the target's layout, and is
  // null for an anchor.
  virtual std::uint64_t encode(Snapshot* base, Snapshot& target) = 0;

  // Turns the base into the target, in place, and makes the method's own checks.
  virtual void apply(Snapshot& weights) = 0;
};

std::unique_ptr<Method> make_baseline(Recipe recipe, Workers& workers);

// Encoding always computes the digest; `verification` is what applying checks.
std::unique_ptr<Method> make_pulsepack(const EncodingOptions& options, Verification verification,
                                       Workers& workers);

// The block codec and XXH3 alone, to set beside a baseline that has no digest.
std::unique_ptr<Method> make_pulsepack_without_digest(Workers& workers);

}  // namespace pulsepack::bench
