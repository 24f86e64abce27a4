// The overwrite encoding: gaps between changed positions, and the new values.
#pragma once

#include "codec/block_change.h"
#include "codec/changes.h"
#include "codec/plane_coder.h"

namespace pulsepack {

class OverwriteCoder {
 public:
  void put(const Changes& changes, PlaneWriter& planes, Bytes& to);
  // The result is valid until the next call.
  BlockChange take(ByteReader& from, PlaneReader& planes, std::size_t block_size);

 private:
  ConstIndexList take_positions(ByteView gaps, unsigned gap_width, std::uint32_t limit);

  Scratch<std::uint8_t> gaps_;
  Scratch<std::uint8_t> values_;
  Scratch<std::uint32_t> indexes_;
};

// Sets `block` to `base` with `change` applied. The positions ascend, and the two may be the same memory.
void overwrite_copy(ByteView base, BlockChange change, MutableByteView block);

}  // namespace pulsepack
