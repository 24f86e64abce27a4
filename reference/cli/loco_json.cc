#include "loco_json.h"

#include <nlohmann/json.hpp>

#include "loco/entries.h"
#include "loco/packs.h"

namespace pulsepack::cli {
namespace {

Json origin_json(const loco::Origin& origin, std::uint64_t round) {
  return {{"profile_version", loco::kProfileVersion},
          {"run", origin.run.hex()},
          {"signed_by", origin.signer ? Json(origin.signer->hex()) : Json()},
          {"round", round}};
}

Json entry_packs_json(const loco::EntryPacks& packs) {
  Json list = Json::array();
  for (const loco::EntryPack& pack : packs) {
    list.push_back(
        {{"sha256", pack.sha256.hex()}, {"size", pack.size()}, {"blocks", pack.payload_sizes.size()}});
  }
  return list;
}

Json contribution_json(ByteView bytes, loco::Trust trust) {
  const ByteView object = loco::root_of_bundle(bytes);
  const loco::ContributionRoot root = loco::decode_contribution(object, trust);
  Json json = origin_json(root.origin, root.round);
  json.update({{"rank", root.rank},
               {"gate", name_of(root.gate)},
               {"theta", root.theta.hex()},
               {"packs", entry_packs_json(root.packs)}});
  if (object.size() < bytes.size()) {
    json["entries"] = loco::count_entries(loco::payloads_of(root.packs, bytes.subspan(object.size())));
  }
  return json;
}

Json round_json(const loco::Round& round) {
  Json json = origin_json(round.origin, round.number);
  json.update({{"parent", round.parent ? Json(round.parent->hex()) : Json()},
               {"lr", round.settings.lr},
               {"mu", round.settings.mu},
               {"divisor", round.settings.divisor},
               {"theta", round.result.theta.hex()},
               {"momentum", round.result.momentum.hex()},
               {"members", Json::array()}});
  for (const loco::Member& member : round.members) {
    json["members"].push_back({{"rank", member.rank}, {"contribution", member.contribution.hex()}});
  }
  return json;
}

Json snapshot_json(const loco::Snapshot& snapshot) {
  Json json = origin_json(snapshot.origin, snapshot.round);
  json.update({{"theta_packs", entry_packs_json(snapshot.theta)},
               {"momentum_packs", entry_packs_json(snapshot.momentum)},
               {"error_packs", entry_packs_json(snapshot.error)}});
  return json;
}

}  // namespace

bool is_loco_kind(ObjectKind kind) {
  return kind == ObjectKind::contribution || kind == ObjectKind::round || kind == ObjectKind::snapshot;
}

Json loco_json(ByteView object, const std::optional<PublicKey>& trust) {
  const loco::Trust keys = trust ? loco::Trust(&*trust, 1) : loco::Trust();
  const ObjectKind kind = kind_of(object);
  if (kind == ObjectKind::contribution) return contribution_json(object, keys);
  if (kind == ObjectKind::round) return round_json(loco::decode_round(object, keys));
  return snapshot_json(loco::decode_snapshot(object, keys));
}

}  // namespace pulsepack::cli
