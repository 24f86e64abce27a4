// What the encodings share: how a block is read as elements, and which of them changed.
#pragma once

#include "base/fail.h"
#include "codec/block.h"
#include "codec/sections.h"
#include "kernels/kernel_set.h"

namespace pulsepack {

struct Changes {
  // Both are empty if a device has found the changes. It lists them only where they are few.
  ByteView base;
  ByteView block;
  ElementFormat format;
  ConstIndexList positions;  // of the elements that differ, ascending
  ByteView olds;             // those elements in the base
  ByteView news;             // and in the block
  ConstIndexList ranks;      // from a device: that of each change in its class, if there are several classes
  std::size_t size = block.size();
};

class ChangeFinder {
 public:
  // The result is valid until the next call. Computing the checksums here saves a second pass. So does making
  // the copy, for a source that its owner may write to meanwhile: the result is then that of `copy`.
  Changes find(ByteView base, ByteView source, ElementFormat format, ChecksumPair* checksums = nullptr,
               MutableByteView copy = {});

 private:
  Scratch<std::uint32_t> positions_;
  Scratch<std::uint8_t> olds_;
  Scratch<std::uint8_t> news_;
};

// A single byte is one plane already, so rotating it would gain nothing.
inline PlaneFormat plane_format_of(ElementFormat format) {
  return {format.width, format.exponent_bits > 0 && format.width > 1};
}

inline Texture texture_of(ElementFormat format) {
  return format.exponent_bits > 0 ? Texture::noise : Texture::patterned;
}

// How many elements a block has. A payload whose `width` does not divide the block is `malformed`.
inline std::uint32_t count_elements(std::size_t block_size, unsigned width) {
  if (block_size % width != 0) {
    fail(ErrorClass::malformed, "a block of {} bytes has no whole number of {}-byte elements", block_size,
         width);
  }
  return static_cast<std::uint32_t>(block_size / width);
}

}  // namespace pulsepack
