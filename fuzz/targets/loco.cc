// The input is a byte for wants_resealing(), and a bundle of files: `theta` of the conformance cases' small
// model, with `local` weights, or `momentum` and contributions as `bundle-N`, or the objects of a store of
// rounds.
#include <algorithm>

#include "base/sha256.h"
#include "harness.h"
#include "in_memory.h"
#include "loco/packs.h"
#include "loco/sealed_state.h"
#include "reseal.h"

namespace pulsepack::fuzz {
namespace {

struct SmallModel {
  std::array<float, 53> values{};

  explicit SmallModel(ByteView bytes = {}) {
    std::ranges::copy(bytes.first(std::min(bytes.size(), sizeof(values))),
                      reinterpret_cast<std::uint8_t*>(values.data()));
  }
  loco::Tensors tensors() {
    const std::span<float> all(values);
    return {{"weight", {5, 9}, all.first(45)},
            {"scale", {}, all.subspan(45, 1)},
            {"bias", {7}, all.last(7)},
            {"empty", {0, 3}}};
  }
};

Bytes joined(std::initializer_list<const SmallModel*> models) {
  Bytes bytes;
  for (const SmallModel* model : models) append(bytes, loco::bytes_of_floats(model->values));
  return bytes;
}

// The last payload takes up what a mutation has added or removed.
void reseal_pack(loco::EntryPack& pack, ByteView object) {
  pack.sha256 = sha256(object);
  pack.payload_sizes.back() += static_cast<std::uint32_t>(object.size() - pack.size());
}

void reseal_bundle(Bytes& bundle) {
  const ByteView object = loco::root_of_bundle(bundle);
  const ByteView packs = ByteView(bundle).subspan(object.size());
  Bytes resealed = reseal_envelope(ObjectKind::contribution, object).bytes;
  refusal_of([&] {
    loco::ContributionRoot root = loco::decode_contribution(resealed, {});
    ByteReader reader(packs);
    for (loco::EntryPack& pack : root.packs) {
      reseal_pack(pack, &pack == &root.packs.back() ? reader.rest() : reader.take(pack.size()));
    }
    resealed = loco::encode_contribution(root, std::nullopt);
  });
  append(resealed, packs);
  bundle = std::move(resealed);
}

void reseal_stored_packs(StoreObjects& objects, const std::string& owner, loco::EntryPacks& packs) {
  const std::string prefix = owner.substr(0, owner.rfind('.')) + "-";
  for (loco::EntryPack& pack : packs) {
    const auto found = objects.find(loco::pack_key(prefix, pack));
    if (found == objects.end()) continue;
    reseal_pack(pack, found->second);
    objects[loco::pack_key(prefix, pack)] = found->second;
  }
}

// In order of key, each object comes after those whose hashes it holds.
void reseal_loco_object(StoreObjects& objects, const std::string& key, Bytes& object) {
  if (key.starts_with("bundle-")) {
    reseal_bundle(object);
  } else if (key.ends_with(".contribution")) {
    object = reseal_envelope(ObjectKind::contribution, object).bytes;
    loco::ContributionRoot root = loco::decode_contribution(object, {});
    reseal_stored_packs(objects, key, root.packs);
    object = loco::encode_contribution(root, std::nullopt);
  } else if (key.ends_with(".round")) {
    object = reseal_envelope(ObjectKind::round, object).bytes;
    loco::Round round = loco::decode_round(object, {});
    const auto pin = [&](Digest& hash, const std::string& of) {
      if (objects.contains(of)) hash = sha256(objects[of]);
    };
    if (round.parent) pin(*round.parent, loco::round_key(round.number - 1));
    for (loco::Member& member : round.members)
      pin(member.contribution, loco::contribution_key(round.number, member.rank));
    object = loco::encode_round(round, std::nullopt);
  } else if (key.ends_with(".snapshot")) {
    object = reseal_envelope(ObjectKind::snapshot, object).bytes;
    loco::Snapshot snapshot = loco::decode_snapshot(object, {});
    reseal_stored_packs(objects, key, snapshot.theta);
    reseal_stored_packs(objects, key, snapshot.momentum);
    object = loco::encode_snapshot(snapshot, std::nullopt);
  }
}

Bytes step_with(SmallModel theta, SmallModel momentum, std::span<const ByteView> bundles) {
  const Bytes before = joined({&theta, &momentum});
  try {
    loco::outer_step(theta.tensors(), momentum.tensors(), bundles, {}, {}, single_thread());
  } catch (const Error&) {
    require(joined({&theta, &momentum}) == before, "a refused step changes nothing");
    throw;
  }
  return joined({&theta, &momentum});
}

// Any bits, through the gate and back.
Bytes gate_with(SmallModel theta, SmallModel local, loco::Gate gate) {
  SmallModel error;
  Bytes bundle =
      loco::contribute(theta.tensors(), local.tensors(), error.tensors(), {.gate = gate}, single_thread());
  require_success([&] { loco::take_back(error.tensors(), bundle, single_thread()); });
  for (std::size_t i = 0; i < error.values.size(); ++i) {
    require(error.values[i] == theta.values[i] - local.values[i],
            "what is sent and what is kept make up the update");
  }
  return bundle;
}

void replay_rounds(const StoreObjects& objects, SmallModel theta) {
  const auto store = std::make_shared<SerialStore>();
  for (const auto& entry : objects) refusal_of([&] { store->put(entry.first, entry.second); });
  SmallModel momentum;
  const loco::SharedState state(theta.tensors(), momentum.tensors());
  const loco::RoundStore rounds(Repository(store), {});
  ThreadPool pool(1);
  loco::SealedState sealed(rounds, state, pool, single_thread());
  sealed.join();
  const auto is_at_head = [&] {
    return loco::StateDigests{state.theta.digest(pool), state.momentum.digest(pool)} == sealed.head().result;
  };
  try {
    sealed.catch_up();
  } catch (const Error&) {
    require(is_at_head(), "a refused round leaves the state of the one before");
    throw;
  }
  require(is_at_head(), "the state has the digests of the last round");
}

void fuzz_loco(ByteView input) {
  ByteReader fields(input);
  const auto first = fields.take_le<std::uint8_t>();
  StoreObjects objects;
  for (NamedBytes& file : unbundle(fields.rest())) objects[file.name] = std::move(file.bytes);
  std::vector<ByteView> bundles;
  for (auto& entry : objects) {
    if (wants_resealing(first)) refusal_of([&] { reseal_loco_object(objects, entry.first, entry.second); });
    if (entry.first.starts_with("bundle-")) bundles.emplace_back(entry.second);
  }
  const SmallModel theta(objects["theta"]);
  if (objects.contains("local")) {
    same_on_all_kernels([&] {
      return gate_with(theta, SmallModel(objects["local"]), static_cast<loco::Gate>(1 + first % 5));
    });
  } else if (!bundles.empty()) {
    same_on_all_kernels([&] { return step_with(theta, SmallModel(objects["momentum"]), bundles); });
  } else {
    replay_rounds(objects, theta);
  }
}

const Target kLoco("loco", fuzz_loco);

}  // namespace
}  // namespace pulsepack::fuzz
