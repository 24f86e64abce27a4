// Applies the residual encoding to a base.
#pragma once

#include <optional>

#include "codec/bit_streams.h"
#include "codec/block_change.h"
#include "codec/changes.h"
#include "codec/steps.h"

namespace pulsepack {

// What a payload says, before its ranks are looked up in the base.
struct Residual {
  ClassWindow window;
  IndexList all_ranks;                   // class after class
  const std::uint64_t* steps = nullptr;  // one for each of those
  std::array<IndexList, kMaxClasses> ranks{};
  std::array<unsigned, kMaxClasses> shifts{};
};

class ResidualDecoder {
 public:
  // The result is valid until the next call.
  Residual read(ByteView payload, std::size_t block_size);
  // These are as BlockDecoder's.
  BlockChange apply(ByteView payload, ByteView base, MutableByteView block);
  std::optional<BlockChange> read_change(ByteView payload, ByteView base);

 private:
  Residual take_classes(StreamReader& from, ClassWindow window, std::size_t block_size);
  // The ranks are positions by now. Also writes the new values to `block`, unless that is empty.
  BlockChange advance(const Residual& classes, ByteView base, MutableByteView block);
  void take_steps(StreamReader& from, unsigned width, ClassContext& context, std::span<std::uint64_t> steps);

  Scratch<std::uint32_t> indexes_;
  Scratch<std::uint32_t> large_steps_;
  Scratch<std::uint64_t> steps_;
  Scratch<std::uint8_t> values_;
};

}  // namespace pulsepack
