// Small value types shared by the whole API.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "pulsepack/export.h"

namespace pulsepack {

using Bytes = std::vector<std::uint8_t>;
using ByteView = std::span<const std::uint8_t>;
using MutableByteView = std::span<std::uint8_t>;

PULSEPACK_API std::string to_hex(ByteView bytes);
// False unless `text` is exactly two hex digits for each byte of `out`.
PULSEPACK_API bool parse_hex(std::string_view text, MutableByteView out);

// `Tag` keeps identifiers of one size from being mixed up.
template <std::size_t Size, typename Tag>
struct FixedBytes {
  std::array<std::uint8_t, Size> bytes{};

  std::string hex() const { return to_hex(bytes); }
  static std::optional<FixedBytes> from_hex(std::string_view text) {
    FixedBytes value;
    return parse_hex(text, value.bytes) ? std::optional(value) : std::nullopt;
  }
  auto operator<=>(const FixedBytes&) const = default;
};

using Digest = FixedBytes<32, struct DigestTag>;
using RunId = FixedBytes<16, struct RunIdTag>;
using PublicKey = FixedBytes<32, struct PublicKeyTag>;
using Signature = FixedBytes<64, struct SignatureTag>;

// The trainer's number for a checkpoint.
enum class Step : std::uint64_t {};
constexpr std::uint64_t number_of(Step step) { return static_cast<std::uint64_t>(step); }

// How the bytes of a checkpoint are hashed. Stored objects always have SHA-256.
enum class DigestScheme : std::uint8_t { sha256, xxh3 };
PULSEPACK_API std::string_view name_of(DigestScheme scheme);

// A weights digest or a checkpoint digest. Its bytes tell its scheme.
struct ContentDigest {
  std::array<std::uint8_t, 32> bytes{};

  PULSEPACK_API DigestScheme scheme() const;
  // 64 hex digits for SHA-256, or "xxh3:" and 32.
  PULSEPACK_API std::string hex() const;
  auto operator<=>(const ContentDigest&) const = default;
};

// The two roots of spec/digests.md.
struct Digests {
  ContentDigest weights;
  ContentDigest checkpoint;
  bool operator==(const Digests&) const = default;
};

// The digests of a result. Each is empty unless all that it covers was produced and hashed.
struct CheckedDigests {
  std::optional<ContentDigest> weights;
  std::optional<ContentDigest> checkpoint;
  bool operator==(const CheckedDigests&) const = default;
  bool operator==(const Digests& other) const {
    return weights == other.weights && checkpoint == other.checkpoint;
  }
};

}  // namespace pulsepack
