// The entry payload of spec/loco.md: some of a block's positions, and an FP32 value for each.
#pragma once

#include "codec/plane_coder.h"
#include "codec/position_coder.h"
#include "loco/arrays.h"

namespace pulsepack::loco {

struct Entries {
  ConstIndexList positions;  // ascending
  std::span<const float> values;
};

class EntryWriter {
 public:
  // Replaces the contents of `payload`. The positions are not needed if all `block_size` of them have a
  // value.
  void put(const Entries& entries, std::size_t block_size, Bytes& payload);

 private:
  PlaneWriter planes_{{}};
  StreamWriter streams_;
};

class EntryReader {
 public:
  // Reads an untrusted payload for a block of `like`. The result is valid until the next call.
  Entries take(ByteView payload, const Arrays& like, std::uint64_t block);

 private:
  Entries take(ByteView payload, std::size_t block_size);

  PlaneReader planes_;
  Scratch<std::uint32_t> positions_;
  Scratch<float> values_;
};

// Counts the entries without decoding them.
std::uint64_t count_entries(std::span<const ByteView> payloads);

// Sets the elements that have an entry, and leaves the others.
void scatter(const Entries& entries, std::span<float> block);

}  // namespace pulsepack::loco
