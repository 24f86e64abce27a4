// Applies the residual encoding to a base.
#pragma once

#include "codec/bit_streams.h"
#include "codec/block_change.h"
#include "codec/changes.h"
#include "codec/steps.h"

namespace pulsepack {

class ResidualDecoder {
 public:
  // As BlockDecoder::apply().
  BlockChange apply(ByteView payload, ByteView base, MutableByteView block);

 private:
  void take_steps(StreamReader& from, unsigned width, ClassContext& context, std::span<std::uint64_t> steps);

  Scratch<std::uint32_t> indexes_;
  Scratch<std::uint32_t> large_steps_;
  Scratch<std::uint64_t> steps_;
  Scratch<std::uint8_t> values_;
};

}  // namespace pulsepack
