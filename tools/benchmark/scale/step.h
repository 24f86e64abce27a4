// One step from a trainer's memory to a receiver's, by each method. The two ends run one after the other.
#pragma once

#include "benchmark/recipe_coder.h"
#include "metered_store.h"
#include "pulsepack/follower.h"
#include "weights.h"

namespace pulsepack::bench {

struct Scene {
  Model model;
  Stream before;
  Stream after;
  std::shared_ptr<MeteredStore> store;
  Runtime runtime;
  unsigned repeats = 1;
  TrainerWeights trainer{model.size(), before.period()};

  // The cost of the fastest try.
  Cost best_of(const std::function<Cost()>& attempt) const;
  // Sets `weights` to the step before, runs `attempt`, and checks that it has led to the step after.
  Cost best_update(MutableByteView weights, const std::function<Cost()>& attempt) const;
};

// Each sender has the step before in a copy of its own, and leaves that ready for the next step.
Cost send_with_pulsepack(const Scene& scene, DigestScheme digest, Encoding encoding);
Cost send_with_recipe(const Scene& scene, Recipe recipe, MutableByteView copy);
Cost send_bytes(const Scene& scene, std::uint64_t size);

// `finish` gets the prepared update, and has to write it to the weights.
using Finish = std::function<void(FollowerUpdate&)>;
Cost receive_with_pulsepack(const Scene& scene, MutableByteView weights, const Finish& finish);
Cost receive_with_recipe(const Scene& scene, Recipe recipe, MutableByteView weights);
Cost receive_bytes(const Scene& scene, MutableByteView weights);

// Writes the update's patches, as an inference engine would. Returns the highest index.
std::int64_t write_patches(FollowerUpdate& update, const TensorViews& tensors);

}  // namespace pulsepack::bench
