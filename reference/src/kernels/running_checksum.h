// XXH3 of a long input, split into stages so that other work can share its pass over the bytes. xxHash's
// own code serves short inputs and the portable set, and the tests compare the two.
#pragma once

#include <array>

#include "base/bytes.h"
#include "kernels/checksum.h"

namespace pulsepack {

// The names are those of xxHash's specification.
struct RunningChecksum {
  static constexpr std::size_t kStripeSize = 64;
  static constexpr std::size_t kRoundSize = 16 * kStripeSize;  // a "block" there
  static constexpr std::size_t kScrambleKey = 128;             // an offset in the secret
  static constexpr std::uint64_t kPrime32 = 0x9E3779B1;
  static constexpr std::uint64_t kPrime64 = 0x9E3779B185EBCA87;

  static const std::uint8_t* secret();
  // How much of an input goes through add_rounds(). It always leaves something for finish().
  static constexpr std::size_t size_in_rounds(std::size_t size) {
    return size == 0 ? 0 : (size - 1) / kRoundSize * kRoundSize;
  }

  static constexpr std::uint64_t scramble(std::uint64_t sum, std::uint64_t key) {
    return (sum ^ sum >> 47 ^ key) * kPrime32;
  }

  void add_rounds(ByteView rounds);
  // The input has `size` bytes, and `ending` is all of it or at least a round's worth from its end.
  Xxh3 finish(ByteView ending, std::size_t size);

  std::array<std::uint64_t, 8> accumulators{
      0xC2B2AE3D,         kPrime64,   0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9,
      0x85EBCA77C2B2AE63, 0x85EBCA77, 0x27D4EB2F165667C5, kPrime32};

 private:
  void add_stripe(const std::uint8_t* stripe, std::size_t key);
  std::uint64_t merge(std::size_t key, std::uint64_t start) const;
};

// By xxHash's own code.
Xxh3 library_xxh3(ByteView bytes);

}  // namespace pulsepack
