// Writes the residual encoding: ranks and integer steps, class by class.
#pragma once

#include "codec/bit_streams.h"
#include "codec/changes.h"
#include "codec/steps.h"

namespace pulsepack {

// Gives a class to each exponent at which changes are common, and one more class to the elements that are
// too large to change. `histogram` counts the changes at each exponent.
void place_window(ConstIndexList histogram, std::size_t changes, ClassWindow& window);

// Roughly how many bytes the steps would take, from a sample of them. It errs on the low side.
std::size_t estimate_residual_size(const Changes& changes);

class ResidualEncoder {
 public:
  // Without classes, ranks are positions, and neither side has to read the whole base to rank it.
  explicit ResidualEncoder(bool has_classes) : has_classes_(has_classes) {}

  void put(const Changes& changes, Bytes& to);

 private:
  template <typename T>
  void put_classes(const Changes& changes);
  void put_ranks(ConstIndexList ranks);
  template <typename T>
  void put_steps(ByteView olds, ByteView news, bool is_float);
  void put_excesses(std::span<const std::uint64_t> excesses);

  bool has_classes_;
  StreamWriter streams_;
  ClassContext previous_;
  Scratch<std::uint8_t> values_;
  Scratch<std::uint32_t> ranks_;
  Scratch<std::uint32_t> large_steps_;
  Scratch<std::uint64_t> excesses_;
};

}  // namespace pulsepack
