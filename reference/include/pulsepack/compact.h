// Adding merged deltas, so that any step is a few deltas away from any earlier one.
#pragma once

#include "pulsepack/options.h"
#include "pulsepack/store.h"

namespace pulsepack {

struct CompactOptions {
  WriterOptions writer;
  EncodingOptions encoding;
};

struct MergedDelta {
  Step base{};
  Step target{};
  std::uint64_t size = 0;
  std::uint64_t replaces = 0;  // the bytes that a reader needed for the same path before
};

// Drops nothing. It commits as it goes, so a second call goes on from the first one's last commit.
PULSEPACK_API std::vector<MergedDelta> compact(Store& store, const CompactOptions& options = {},
                                               const Runtime& runtime = {});

}  // namespace pulsepack
