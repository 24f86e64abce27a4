#include "kernels/running_checksum.h"

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

namespace pulsepack {
namespace {

std::array<std::uint8_t, 16> canonical(XXH128_hash_t hash) {
  XXH128_canonical_t bytes;
  XXH128_canonicalFromHash(&bytes, hash);
  return std::to_array(bytes.digest);
}

}  // namespace

const std::uint8_t* RunningChecksum::secret() {
  static const auto bytes = [] {
    std::array<std::uint8_t, XXH3_SECRET_DEFAULT_SIZE> made{};
    XXH3_generateSecret_fromSeed(made.data(), 0);
    return made;
  }();
  return bytes.data();
}

void RunningChecksum::add_stripe(const std::uint8_t* stripe, std::size_t key) {
  const std::uint8_t* const keys = secret() + key;
  for (std::size_t i = 0; i < accumulators.size(); ++i) {
    const auto value = load_le<std::uint64_t>(stripe + 8 * i);
    const std::uint64_t keyed = value ^ load_le<std::uint64_t>(keys + 8 * i);
    accumulators[i ^ 1] += value;
    accumulators[i] += (keyed & 0xFFFFFFFF) * (keyed >> 32);
  }
}

void RunningChecksum::add_rounds(ByteView rounds) {
  for (std::size_t round = 0; round < rounds.size(); round += kRoundSize) {
    for (std::size_t at = 0; at < kRoundSize; at += kStripeSize) add_stripe(&rounds[round + at], at / 8);
    const std::uint8_t* key = secret() + kScrambleKey;
    for (std::uint64_t& sum : accumulators) {
      sum = scramble(sum, load_le<std::uint64_t>(key));
      key += 8;
    }
  }
}

std::uint64_t RunningChecksum::merge(std::size_t key, std::uint64_t start) const {
  const auto keyed = [&](std::size_t i) {
    return accumulators[i] ^ load_le<std::uint64_t>(secret() + key + 8 * i);
  };
  std::uint64_t hash = start;
  for (std::size_t i = 0; i < accumulators.size(); i += 2) {
    const __uint128_t product = __uint128_t{keyed(i)} * keyed(i + 1);
    hash += static_cast<std::uint64_t>(product ^ product >> 64);
  }
  hash = (hash ^ hash >> 37) * 0x165667919E3779F9;
  return hash ^ hash >> 32;
}

Xxh3 RunningChecksum::finish(ByteView ending, std::size_t size) {
  constexpr std::size_t kLastStripeKey = 121;
  constexpr std::size_t kLowKey = 11;
  constexpr std::size_t kHighKey = 117;
  constexpr std::uint64_t kHighPrime = 0xC2B2AE3D27D4EB4F;
  if (size <= kRoundSize) return library_xxh3(ending.first(size));
  const ByteView rest = ending.last(size - size_in_rounds(size));
  for (std::size_t at = 0; at + kStripeSize < rest.size(); at += kStripeSize) add_stripe(&rest[at], at / 8);
  add_stripe(ending.last(kStripeSize).data(), kLastStripeKey);
  const std::uint64_t low = merge(kLowKey, size * kPrime64);
  return {low, canonical({low, merge(kHighKey, ~(size * kHighPrime))})};
}

Xxh3 library_xxh3(ByteView bytes) {
  // For longer inputs, XXH3-64 is the low half of XXH3-128.
  constexpr std::size_t kLongestShortInput = 240;
  const XXH128_hash_t wide = XXH3_128bits(bytes.data(), bytes.size());
  return {bytes.size() > kLongestShortInput ? wide.low64 : XXH3_64bits(bytes.data(), bytes.size()),
          canonical(wide)};
}

}  // namespace pulsepack
