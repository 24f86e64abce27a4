#include "loco/objects.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/sha256.h"
#include "codec/block.h"
#include "format/envelope.h"
#include "format/flat.h"
#include "format/limits.h"
#include "loco_generated.h"

namespace pulsepack::loco {
namespace {

void check_object_size(ObjectKind kind, std::uint64_t size) {
  const std::uint64_t limit = kind == ObjectKind::round ? limits::kRoundSize : limits::kRootSize;
  if (size > limit) {
    fail(ErrorClass::limit, "a {} may have at most {} bytes", name_of(kind), limit);
  }
}

template <typename Root>
Bytes enclose(ObjectKind kind, const RunId& run, FlatBuilder& builder, FlatOffset<Root> root,
              const std::optional<SigningKey>& key) {
  RunIdentity identity{run};
  if (key) identity.keys.push_back({key->public_key()});
  Bytes object = seal_envelope(kind, identity, finish_flat({}, builder, root), key);
  check_object_size(kind, object.size());
  return object;
}

ByteView authenticate(ObjectKind kind, ByteView object, Trust trust, Origin& origin) {
  check_object_size(kind, object.size());
  const Envelope envelope = open_envelope(kind, object, std::nullopt);
  if (envelope.identity.keys.size() > 1) fail(ErrorClass::malformed, "it lists more than one key");
  origin = {envelope.identity.run, envelope.identity.current_key(), sha256(object)};
  if (trust.empty()) return envelope.body;
  if (!origin.signer) fail(ErrorClass::untrusted, "it is not signed; give every trainer a key");
  if (std::ranges::find(trust, *origin.signer) == trust.end()) {
    fail(ErrorClass::untrusted, "it has the unknown signer {}; trust that key if it is a trainer's",
         origin.signer->hex());
  }
  return envelope.body;
}

template <typename Root>
const Root& profile_root(FlatReader& reader) {
  const auto& flat = reader.root<Root>();
  if (flat.profile_version() != kProfileVersion) {
    fail(ErrorClass::unsupported, "it is in version {} of PULSELoCo, and this release reads version {}",
         flat.profile_version(), kProfileVersion);
  }
  reader.refuse_features(flat.read_features());
  FlatReader::number(flat.round(), "round");
  return flat;
}

std::uint32_t checked_rank(std::uint64_t rank) {
  if (rank >= limits::kTrainers)
    fail(ErrorClass::limit, "the rank {} is not below {}", rank, limits::kTrainers);
  return static_cast<std::uint32_t>(rank);
}

auto write_packs(FlatBuilder& to, const EntryPacks& packs) {
  return write_tables(to, packs, [](FlatBuilder& builder, const EntryPack& pack) {
    return fb::CreateEntryPack(builder, FlatHash(pack.sha256).get(),
                               builder.CreateVector(pack.payload_sizes));
  });
}

EntryPacks read_packs(FlatReader& reader, const FlatTables<fb::EntryPack>* packs) {
  return reader.tables(packs, [&](const fb::EntryPack& flat) {
    EntryPack pack{FlatReader::digest(flat.sha256(), "sha256"),
                   reader.values<std::uint32_t>(flat.payload_sizes())};
    if (pack.payload_sizes.empty()) fail(ErrorClass::malformed, "a pack has no blocks");
    if (std::ranges::max(pack.payload_sizes) > kMaxPayloadSize) {
      fail(ErrorClass::limit, "a payload is larger than {} bytes", kMaxPayloadSize);
    }
    if (pack.size() > limits::kPackSize)
      fail(ErrorClass::limit, "a pack is larger than {} bytes", limits::kPackSize);
    return pack;
  });
}

void check_round(const Round& round) {
  if (round.number == 0) {
    if (round.parent || !round.members.empty())
      fail(ErrorClass::malformed, "round 0 has a parent or members");
    return;
  }
  if (!round.parent || round.members.empty()) fail(ErrorClass::malformed, "it has no parent or no members");
  for (std::size_t i = 0; i < round.members.size(); ++i) {
    const std::uint32_t rank = checked_rank(round.members[i].rank);
    if (i > 0 && rank <= round.members[i - 1].rank) {
      fail(ErrorClass::malformed, "the rank {} is repeated or out of order", rank);
    }
  }
  const auto [lr, mu, divisor] = round.settings;
  if (!std::isfinite(lr) || !std::isfinite(mu) || divisor == 0) {
    fail(ErrorClass::malformed, "its lr or mu is not finite, or its divisor is 0");
  }
  if (divisor > limits::kTrainers) fail(ErrorClass::limit, "its divisor is above {}", limits::kTrainers);
}

}  // namespace

std::uint64_t EntryPack::size() const {
  return std::accumulate(payload_sizes.begin(), payload_sizes.end(), std::uint64_t{kHeaderSize});
}

Bytes encode_contribution(const ContributionRoot& root, const std::optional<SigningKey>& key) {
  FlatBuilder builder;
  const auto packs = write_packs(builder, root.packs);
  return enclose(ObjectKind::contribution, root.origin.run, builder,
                 fb::CreateContribution(builder, kProfileVersion, {}, root.round, root.rank,
                                        FlatHash(root.theta).get(), static_cast<fb::Gate>(root.gate), packs),
                 key);
}

Bytes encode_round(const Round& round, const std::optional<SigningKey>& key) {
  FlatBuilder builder;
  const auto members = write_structs<fb::Member>(builder, round.members);
  return enclose(ObjectKind::round, round.origin.run, builder,
                 fb::CreateRound(builder, kProfileVersion, {}, round.number, FlatHash(round.parent).get(),
                                 members, std::bit_cast<std::uint32_t>(round.settings.lr),
                                 std::bit_cast<std::uint32_t>(round.settings.mu), round.settings.divisor,
                                 FlatHash(round.result.theta).get(), FlatHash(round.result.momentum).get()),
                 key);
}

Bytes encode_snapshot(const Snapshot& snapshot, const std::optional<SigningKey>& key) {
  FlatBuilder builder;
  const auto theta = write_packs(builder, snapshot.theta);
  const auto momentum = write_packs(builder, snapshot.momentum);
  const auto error = write_packs(builder, snapshot.error);
  const auto contribution = builder.CreateVector(snapshot.contribution);
  return enclose(
      ObjectKind::snapshot, snapshot.origin.run, builder,
      fb::CreateSnapshot(builder, kProfileVersion, {}, snapshot.round, theta, momentum, error, contribution),
      key);
}

ContributionRoot decode_contribution(ByteView object, Trust trust) {
  Origin origin;
  FlatReader reader(authenticate(ObjectKind::contribution, object, trust, origin));
  const auto& flat = profile_root<fb::Contribution>(reader);
  if (flat.round() == 0) fail(ErrorClass::malformed, "it is for round 0, which has no members");
  if (flat.gate() == fb::Gate::Invalid) fail(ErrorClass::malformed, "it names no gate");
  if (flat.gate() > fb::Gate::MAX) {
    fail(ErrorClass::unsupported, "gate {} is unknown; upgrade pulsepack", static_cast<int>(flat.gate()));
  }
  return {origin,
          flat.round(),
          checked_rank(flat.rank()),
          FlatReader::digest(flat.theta(), "theta"),
          static_cast<Gate>(flat.gate()),
          read_packs(reader, flat.packs())};
}

Round decode_round(ByteView object, Trust trust) {
  Round round;
  FlatReader reader(authenticate(ObjectKind::round, object, trust, round.origin));
  const auto& flat = profile_root<fb::Round>(reader);
  round.number = flat.round();
  if (flat.parent() != nullptr) round.parent = FlatReader::digest(flat.parent(), "parent");
  round.members = reader.values<Member>(flat.members());
  round.settings = {std::bit_cast<float>(flat.lr()), std::bit_cast<float>(flat.mu()), flat.divisor()};
  round.result = {FlatReader::digest(flat.theta(), "theta"), FlatReader::digest(flat.momentum(), "momentum")};
  check_round(round);
  return round;
}

Snapshot decode_snapshot(ByteView object, Trust trust) {
  Origin origin;
  FlatReader reader(authenticate(ObjectKind::snapshot, object, trust, origin));
  const auto& flat = profile_root<fb::Snapshot>(reader);
  return {origin,
          flat.round(),
          read_packs(reader, flat.theta()),
          read_packs(reader, flat.momentum()),
          read_packs(reader, flat.error()),
          reader.values<std::uint8_t>(flat.contribution())};
}

ByteView root_of_bundle(ByteView bundle) {
  constexpr std::size_t kCountsAt = kHeaderSize + sizeof(RunId);
  std::uint64_t size = kCountsAt + 8 + sizeof(Digest);
  if (bundle.size() >= size) {
    const std::uint64_t keys = load_le<std::uint32_t>(&bundle[kCountsAt]);
    size += keys * sizeof(KeyGrant) + load_le<std::uint32_t>(&bundle[kCountsAt + 4]) +
            (keys == 0 ? 0 : sizeof(Signature));
  }
  if (bundle.size() < size) fail(ErrorClass::corrupt, "it is cut short, or not a contribution");
  return bundle.first(size);
}

}  // namespace pulsepack::loco
