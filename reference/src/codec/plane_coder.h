// Codes an array of elements as byte planes, each a section: the plane groups of spec/blocks.md.
#pragma once

#include "codec/sections.h"
#include "kernels/kernel_set.h"

namespace pulsepack {

class PlaneWriter {
 public:
  explicit PlaneWriter(const EncodingOptions& options) : sections_(options) {}

  // Appends a group that holds 1 to kBlockSize whole elements.
  // Leaves the group unfinished once `to` is longer than `give_up_past`.
  void put(ByteView elements, PlaneFormat format, Texture texture, Bytes& to,
           std::size_t give_up_past = SIZE_MAX);

 private:
  SectionWriter sections_;
  Scratch<std::uint8_t> planes_;
};

// Reads a group's first byte, from which the caller works out the size of the elements.
PlaneFormat take_plane_format(ByteReader& from);

class PlaneReader {
 public:
  // Reads the rest of the group, and fills `elements`.
  void take(ByteReader& from, PlaneFormat format, MutableByteView elements);

 private:
  SectionReader sections_;
  Scratch<std::uint8_t> planes_;
};

}  // namespace pulsepack
