// Runs every method over a folder of checkpoints.
#pragma once

#include "method.h"
#include "settings.h"

namespace pulsepack::bench {

// Sums over all steps.
struct Row {
  std::string name;
  std::optional<EncodingOptions> encoding;  // for the rows that `publish` can be asked for
  std::uint64_t payload_bytes = 0;
  double encode_seconds = 0;
  std::array<double, kAllChecks.size()> apply_seconds{};  // 0 for checks that the method does not offer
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
