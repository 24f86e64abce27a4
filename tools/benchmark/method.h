// A way to send a checkpoint, and the ways that the benchmark compares.
#pragma once

#include <memory>

#include "pipeline/block_pass.h"
#include "recipe_coder.h"
#include "snapshot.h"

namespace pulsepack::bench {

enum class Checks {
  usual,            // those that the recipe has; for pulsepack, checksums and the digest
  checksums,        // no digest
  again_at_commit,  // the usual ones, and the commit checksums the weights once more
};
inline constexpr std::array kAllChecks{Checks::usual, Checks::checksums, Checks::again_at_commit};

class Method {
 public:
  virtual ~Method() = default;

  // Called before each encode(), to drop what the last one kept.
  virtual void forget() {}

  // Keeps what it would send, and returns the size of the payloads. `base` has the target's layout, and is
  // null for an anchor.
  virtual std::uint64_t encode(Snapshot* base, Snapshot& target) = 0;

  virtual bool offers(Checks checks) const { return checks == Checks::usual; }
  // Turns the base into the target.
  virtual void apply(Snapshot& weights, Checks checks) = 0;
};

std::unique_ptr<Method> make_baseline(Recipe recipe, Workers& workers);
std::unique_ptr<Method> make_pulsepack(const EncodingOptions& options, DigestScheme scheme, Workers& workers);
std::unique_ptr<Method> make_codec_alone(Workers& workers);

}  // namespace pulsepack::bench
