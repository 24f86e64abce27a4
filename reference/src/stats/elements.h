// Counts the elements of a block: those that changed, and those of each magnitude.
#pragma once

#include "format/layout.h"
#include "pulsepack/stats.h"

namespace pulsepack {

// Empty if `whole` is zero.
std::optional<double> ratio(std::uint64_t part, std::uint64_t whole);

// Whether the dtype holds real floating-point values, which are the ones that have a magnitude.
bool is_weight_dtype(std::string_view dtype);

// Where the bounds of elements are unknown (F6, and dtypes not yet known), a byte counts as one.
std::uint64_t element_count(std::string_view dtype, std::uint64_t size);

void add_magnitudes(MagnitudeStats& to, const MagnitudeStats& more);

// Holds scratch space: keep one for each thread.
class ChangeCounter {
 public:
  // The blocks are equally long. Adds to `magnitudes` unless that is null.
  ChangeCount count(std::string_view dtype, ByteView base, ByteView block, MagnitudeStats* magnitudes);

 private:
  std::vector<std::uint32_t> positions_;
};

// The finite weights whose magnitude is above `threshold`. A negative threshold counts them all.
std::uint64_t count_weights_above(std::string_view dtype, ByteView block, double threshold);

}  // namespace pulsepack
