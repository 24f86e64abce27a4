// PULSELoCo: trainers exchange sparse pseudo-gradients, and all compute the same bits (spec/loco.md).
#pragma once

#include <memory>

#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack::loco {

// FP32 values in the caller's memory, in row-major order.
struct Tensor {
  std::string name;
  std::vector<std::uint64_t> shape;
  std::span<float> values;
};

// In any order. The lists of one call have the same names and shapes.
using Tensors = std::vector<Tensor>;

// An entry is sent if it changes its weight's value in this format. `everything` is plain DiLoCo.
enum class Gate : std::uint8_t { bf16 = 1, f16 = 2, f8_e4m3 = 3, f8_e5m2 = 4, everything = 5 };

PULSEPACK_API std::string_view name_of(Gate gate);
// Throws `usage` for any other name.
PULSEPACK_API Gate gate_named(std::string_view name);

struct OuterSettings {
  float lr = 0.7F;
  float mu = 0.9F;
  std::uint32_t divisor = 0;  // of the sum of the contributions; 0: their number
};

struct ContributionOptions {
  RunId run;
  std::uint64_t round = 1;
  std::uint32_t rank = 0;
  Gate gate = Gate::bf16;
  std::optional<SigningKey> key;
};

// contribute(), take_back() and outer_step() are for a transport of your own. If one throws, it has changed
// nothing.

// Returns what passes the gate, as a bundle, and leaves the rest in `error`. Only `error` is written.
PULSEPACK_API Bytes contribute(const Tensors& theta, const Tensors& local, const Tensors& error,
                               const ContributionOptions& options = {}, const Runtime& runtime = {});

// Returns what a bundle holds to the error buffer that it came from, after its round has left it out.
PULSEPACK_API void take_back(const Tensors& error, ByteView bundle, const Runtime& runtime = {});

// Applies bundles, given in any order, and returns the digest of the new theta. Unless `trust` is empty, each
// must be signed by one of its keys.
PULSEPACK_API Digest outer_step(const Tensors& theta, const Tensors& momentum,
                                std::span<const ByteView> bundles, const OuterSettings& settings = {},
                                std::span<const PublicKey> trust = {}, const Runtime& runtime = {});

struct TrainerOptions {
  std::uint32_t rank = 0;
  // Round 1 waits for the ranks below this, and later rounds for whoever is there.
  std::uint32_t trainers = 1;
  Gate gate = Gate::bf16;
  OuterSettings outer;
  std::optional<SigningKey> key;
  // The other trainers' keys. With neither these nor `key`, anyone may take part.
  std::vector<PublicKey> trust;
  // How long to wait for the others, from when this trainer's contribution is stored.
  std::chrono::milliseconds deadline = std::chrono::minutes(10);
  std::uint32_t quorum = 1;         // the fewest members with which this trainer seals a round
  std::filesystem::path state_dir;  // what survives a crash; empty: a restart loses the error buffer
};

struct Synced {
  std::uint64_t round = 0;  // the one contributed to; a straggler may have caught up past it
  bool included = false;    // if not, the whole update is back in the error buffer
  std::vector<std::uint32_t> members;
  std::uint64_t entries = 0;  // of this trainer's contribution
  std::uint64_t size = 0;     // the same in bytes
};

// One trainer of a run whose rounds go through a store. For one thread at a time.
class Trainer {
 public:
  // Resumes from `state_dir`, or else joins the store's run, or else starts one from `theta`. Either way it
  // fills all three lists, whose memory must outlive it, for the last sealed round.
  PULSEPACK_API Trainer(std::shared_ptr<Store> store, const Tensors& theta, const Tensors& momentum,
                        const Tensors& error, TrainerOptions options = {}, Runtime runtime = {});
  PULSEPACK_API ~Trainer();

  // Contributes, waits until the round is sealed, and brings theta up to date. The caller then copies theta
  // to `local`. After an error it can be called again with the same weights, which never count twice.
  PULSEPACK_API Synced sync(const Tensors& local);

  // The last round that was applied, and the digest of theta after it.
  PULSEPACK_API std::uint64_t round() const;
  PULSEPACK_API Digest digest() const;

  // Stores theta and the momentum, so that a new trainer need not replay the rounds so far.
  PULSEPACK_API void snapshot();
  // Takes a snapshot, and removes older ones and the contributions of all but the last `keep_rounds` rounds.
  // Returns the number of bytes freed.
  PULSEPACK_API std::uint64_t clean(std::uint64_t keep_rounds);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace pulsepack::loco
