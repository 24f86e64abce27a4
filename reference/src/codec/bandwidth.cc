#include "pulsepack/options.h"

namespace pulsepack {

// docs/benchmarks.md derives the crossover. The thread count is assumed, so that the same options give the
// same payloads on every machine.
EncodingOptions encoding_for_bandwidth(double bits_per_second) {
  constexpr double kCrossoverPerThread = 1.2e9;
  constexpr double kAssumedThreads = 8;
  if (bits_per_second < kCrossoverPerThread * kAssumedThreads) return {};
  return {Encoding::overwrite, Compressor::none};
}

}  // namespace pulsepack
