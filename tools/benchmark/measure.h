// Runs every method over a folder of checkpoints.
#pragma once

#include <string>
#include <vector>

#include "base/file.h"

namespace pulsepack::bench {

struct Settings {
  fs::path folder;
  unsigned threads = 1;
  unsigned repeats = 3;
  std::size_t last = 0;  // how many of the last checkpoints to use; 0: all
  std::string cast;      // a dtype, or empty
};

// Sums over all steps.
struct Row {
  std::string name;
  std::uint64_t payload_bytes = 0;
  double encode_seconds = 0;
  double apply_seconds = 0;
};

struct Results {
  std::size_t steps = 0;
  std::uint64_t step_bytes = 0;  // of every checkpoint but the first
  std::uint64_t elements = 0;
  std::uint64_t changed_elements = 0;
  std::vector<Row> deltas;

  // These are of the last checkpoint.
  std::uint64_t anchor_bytes = 0;
  std::vector<Row> anchors;
  double openssl_seconds = 0;
  double leaf_hash_seconds = 0;
};

// Throws `mismatch` if any method fails to give back the exact bytes.
Results measure(const Settings& settings);

}  // namespace pulsepack::bench
