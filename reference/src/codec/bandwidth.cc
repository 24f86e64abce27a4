#include "pulsepack/options.h"

namespace pulsepack {

// docs/benchmarks.md derives the crossovers, which are for each thread. The thread count is assumed, so that
// the same options give the same payloads on every machine.
EncodingOptions encoding_for_bandwidth(double bits_per_second) {
  constexpr double kFastFrom = 100e6;
  constexpr double kOverwriteFrom = 3e9;
  constexpr double kAssumedThreads = 8;
  if (bits_per_second < kFastFrom * kAssumedThreads) return {};
  if (bits_per_second < kOverwriteFrom * kAssumedThreads) return {Encoding::fast};
  return {Encoding::overwrite, Compressor::none};
}

}  // namespace pulsepack
