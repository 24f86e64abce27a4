// Contributions, sealed rounds and snapshots as bytes (schema/loco.fbs).
#pragma once

#include "format/object.h"
#include "pulsepack/loco.h"

namespace pulsepack::loco {

inline constexpr std::uint32_t kProfileVersion = 1;

using Trust = std::span<const PublicKey>;

// What the envelope says. `signer` and `hash` are only filled by decoding.
struct Origin {
  RunId run;
  std::optional<PublicKey> signer;
  Digest hash;  // of the whole object
};

struct EntryPack {
  Digest sha256;
  std::vector<std::uint32_t> payload_sizes;

  std::uint64_t size() const;
};
using EntryPacks = std::vector<EntryPack>;

struct ContributionRoot {
  Origin origin;
  std::uint64_t round = 0;
  std::uint32_t rank = 0;
  Digest theta;
  Gate gate{};
  EntryPacks packs;
};

struct Member {
  Digest contribution;
  std::uint64_t rank = 0;
  bool operator==(const Member&) const = default;
};

struct StateDigests {
  Digest theta;
  Digest momentum;
  bool operator==(const StateDigests&) const = default;
};

struct Round {
  Origin origin;
  std::uint64_t number = 0;
  std::optional<Digest> parent;
  std::vector<Member> members;
  OuterSettings settings;
  StateDigests result;
};

struct Snapshot {
  Origin origin;
  std::uint64_t round = 0;
  EntryPacks theta;
  EntryPacks momentum;
  EntryPacks error;
  Bytes contribution;
};

Bytes encode_contribution(const ContributionRoot& root, const std::optional<SigningKey>& key);
Bytes encode_round(const Round& round, const std::optional<SigningKey>& key);
Bytes encode_snapshot(const Snapshot& snapshot, const std::optional<SigningKey>& key);

// Unless `trust` is empty, one of its keys must have signed the object.
ContributionRoot decode_contribution(ByteView object, Trust trust);
Round decode_round(ByteView object, Trust trust);
Snapshot decode_snapshot(ByteView object, Trust trust);

// The contribution object with which a bundle starts, not yet authenticated.
ByteView root_of_bundle(ByteView bundle);

}  // namespace pulsepack::loco
