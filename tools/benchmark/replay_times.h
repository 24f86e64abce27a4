// Catching up over many deltas in one pass, against applying them one by one.
#pragma once

#include "settings.h"

namespace pulsepack::bench {

struct ReplayTime {
  double one_by_one = kUnmeasured;  // seconds
  double at_once = kUnmeasured;
};

struct ReplayTimes {
  std::size_t deltas = 0;
  std::uint64_t checkpoint_bytes = 0;
  ReplayTime with_digest;
  ReplayTime with_checksums;
};

// Throws `usage` unless all checkpoints have the same tensors.
ReplayTimes measure_replay(const Settings& settings);

}  // namespace pulsepack::bench
