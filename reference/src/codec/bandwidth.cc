#include "pulsepack/options.h"

namespace pulsepack {

EncodingOptions encoding_for_bandwidth(double bits_per_second) {
  constexpr double kOverwriteFrom = 2e9;
  if (bits_per_second < kOverwriteFrom) return {};
  return {Encoding::overwrite, Compressor::none};
}

}  // namespace pulsepack
