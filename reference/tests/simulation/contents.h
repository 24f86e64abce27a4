// The weights that the simulations publish.
#pragma once

#include "checkpoint/local_checkpoint.h"
#include "pulsepack/keys.h"
#include "support/helpers.h"
#include "support/safetensors_builder.h"

namespace pulsepack::test {

using Weights = std::map<std::string, Bytes>;

// Versions of one model. They share their tensors' shapes, which a follower in memory needs.
struct Contents {
  Contents() {
    Weights version{{"frozen", random_bytes(600, 2)}, {"w", random_bytes(400, 1)}};
    for (std::size_t i = 0; i < 6; ++i) {
      ++version["w"][2 * i];
      weights.push_back(version);
      const TestTensor frozen{"frozen", "BF16", {300}, version["frozen"]};
      const TestTensor moving{"w", "BF16", {200}, version["w"]};
      trees.push_back(
          {{"config.json", Bytes(i == 5 ? 3 : 2, '1')}, {"a.safetensors", safetensors_file({moving})}});
      trees.back()[i == 4 ? "c.safetensors" : "b.safetensors"] = safetensors_file({frozen});
      write_tree(path_of(i), trees.back());
      checkpoints.push_back(std::make_unique<LocalCheckpoint>(path_of(i)));
    }
  }

  fs::path path_of(std::size_t version) const { return folder / std::to_string(version); }

  TempDir folder;
  std::vector<Weights> weights;
  std::vector<Tree> trees;
  std::vector<std::unique_ptr<LocalCheckpoint>> checkpoints;
  SigningKey key = SigningKey::from_seed(random_bytes(32, 1));
};

// In memory if possible: the simulations sync thousands of files, and crashes have tests of their own.
inline fs::path quick_disk() { return fs::is_directory("/dev/shm") ? "/dev/shm" : fs::temp_directory_path(); }

}  // namespace pulsepack::test
