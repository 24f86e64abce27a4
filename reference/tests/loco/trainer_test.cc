// Rounds through a store.
#include <future>

#include "loco/packs.h"
#include "loco/round_store.h"
#include "model.h"
#include "support/hooked_store.h"

namespace pulsepack::loco {
namespace {

using namespace std::chrono_literals;
using test::HookedStore;
using test::Model;
using testing::ElementsAre;
using testing::HasSubstr;

struct Peer {
  Model theta;
  Model momentum{1003, 1};
  Model error{1003, 1};
  std::string notices;
  Trainer trainer;

  Peer(const std::shared_ptr<Store>& store, const TrainerOptions& options, unsigned seed = 0)
      : theta(1003, 0.02F, seed),
        trainer(store, theta.tensors(), momentum.tensors(), error.tensors(), options,
                {.threads = 1,
                 .on_notice = [this](const Notice& notice) { notices += test::with_advice(notice); }}) {}

  Model local(unsigned seed) const { return theta.wandered(2e-5F, seed); }
  Synced sync(unsigned seed) { return trainer.sync(local(seed).tensors()); }
  bool agrees_with(const Peer& other) const { return theta == other.theta && momentum == other.momentum; }
};

class Rounds : public testing::Test {
 protected:
  std::size_t count(const std::string& prefix) {
    std::size_t objects = 0;
    store_->list(prefix, [&](const ListedObject&) { ++objects; });
    return objects;
  }

  std::shared_ptr<HookedStore> store_ = std::make_shared<HookedStore>();
  test::TempDir directory_;
};

// Covers LOCO-32.
TEST_F(Rounds, TrainersWaitForEachOtherAndAgree) {
  Peer a(store_, {.rank = 0, .trainers = 2});
  std::optional<Peer> b;
  auto first = std::async([&] {
    for (unsigned round = 1; round <= 4; ++round) EXPECT_THAT(a.sync(round).members, ElementsAre(0, 1));
  });
  b.emplace(store_, TrainerOptions{.rank = 1, .trainers = 2, .outer = {.lr = 0.5F}});
  for (unsigned round = 1; round <= 4; ++round) EXPECT_TRUE(b->sync(10 + round).included);
  first.get();
  EXPECT_TRUE(a.agrees_with(*b));
  EXPECT_EQ(a.trainer.round(), 4);
  EXPECT_FALSE(a.theta == Model(1003, 0.02F));
}

TEST_F(Rounds, ContributionsAreFetchedSideBySide) {
  // Their quorum is never met, so they wait for the last trainer's seal.
  const auto contribute = [&](std::uint32_t rank) {
    Peer(store_, {.rank = rank, .trainers = 3, .quorum = 4}).sync(rank);
  };
  const std::array others{std::async(std::launch::async, contribute, 1),
                          std::async(std::launch::async, contribute, 2)};
  while (store_->keys(".contribution").size() < 2) std::this_thread::sleep_for(1ms);

  const auto connection = std::make_shared<HookedStore>(&store_->behind());
  connection->connections = 4;
  std::atomic<unsigned> begun = 0;
  std::promise<void> second;
  bool overlapped = false;
  connection->before = [&](std::string_view request, const std::string& key) {
    if (request != "get" || !key.ends_with(".contribution") || key == contribution_key(1, 0)) return;
    const unsigned number = ++begun;
    if (number == 1) overlapped = second.get_future().wait_for(30s) == std::future_status::ready;
    if (number == 2) second.set_value();
  };
  EXPECT_THAT(Peer(connection, {.trainers = 3}).sync(0).members, ElementsAre(0, 1, 2));
  EXPECT_TRUE(overlapped);
}

// Covers LOCO-4.
TEST_F(Rounds, AStragglerGetsItsWholeUpdateBackAndIsWaitedForAgain) {
  Peer fast(store_, {.rank = 0, .deadline = 0ms});
  Peer slow(store_, {.rank = 1, .deadline = 0ms});
  Model update = slow.local(5);
  for (std::size_t i = 0; i < update.values.size(); ++i)
    update.values[i] = slow.theta.values[i] - update.values[i];
  fast.sync(1);
  EXPECT_THAT(fast.notices, HasSubstr("rank 1 has missed the deadline of round 1"));
  fast.sync(2);
  const Synced synced = slow.sync(5);
  EXPECT_FALSE(synced.included);
  EXPECT_GT(synced.entries, 0);
  EXPECT_TRUE(slow.error == update);
  EXPECT_TRUE(slow.agrees_with(fast));
  fast.sync(3);
  EXPECT_THAT(fast.notices, testing::AllOf(HasSubstr("rank 1 has missed the deadline of round 3"),
                                           testing::Not(HasSubstr("of round 2"))));
}

// Covers LOCO-31, LOCO-33.
TEST_F(Rounds, AFaultAtAnyCallIsMadeGoodByARetryOrARestart) {
  Peer steady(std::make_shared<MemoryStore>(), {});
  for (unsigned round = 1; round <= 3; ++round) steady.sync(round);
  for (const bool restart : {false, true}) {
    for (int call = 0;; ++call) {
      const auto store = std::make_shared<HookedStore>();
      const test::TempDir state;
      std::optional<Peer> peer(std::in_place, store, TrainerOptions{.state_dir = state.path()});
      peer->sync(1);
      Model local = peer->local(2);
      store->outage = {.first = store->requests + call / 2, .lands = call % 2 == 1};
      if (!test::throws(ErrorClass::unavailable, "down", [&] { peer->trainer.sync(local.tensors()); })) {
        EXPECT_GT(call, 10);
        break;
      }
      if (restart) {
        peer.emplace(store, TrainerOptions{.state_dir = state.path()}, 99);
        // The first request comes before the contribution is made.
        if (call / 2 == 0) peer->sync(2);
      } else {
        peer->trainer.sync(local.tensors());
      }
      peer->sync(3);
      EXPECT_TRUE(peer->agrees_with(steady) && peer->error == steady.error) << "call " << call;
      EXPECT_LE(test::read_tree(state.path()).size(), 6);
    }
  }
}

// Covers LOCO-25, LOCO-34.
TEST_F(Rounds, ATrainerJoinsByReplayOrFromASnapshot) {
  Peer first(store_, {.deadline = 0ms});
  Peer asleep(store_, {.rank = 3});
  for (unsigned round = 1; round <= 3; ++round) first.sync(round);
  EXPECT_TRUE(Peer(store_, {.rank = 1}).agrees_with(first));
  EXPECT_ERROR(wrong_base, "the same weights", Peer(store_, {.rank = 2}, 7));
  first.trainer.snapshot();
  first.sync(4);
  EXPECT_TRUE(Peer(store_, {.rank = 2}, 7).agrees_with(first));

  store_->put("contributions/1.txt", bytes_of("the user's"));
  EXPECT_GT(first.trainer.clean(1), 0);
  EXPECT_EQ(count("rounds/"), 5);
  EXPECT_EQ(count("snapshots/"), 3);
  EXPECT_EQ(count("contributions/0000000003") + count("contributions/0000000001"), 0);
  EXPECT_TRUE(store_->find(contribution_key(4, 0)) && store_->find("contributions/1.txt"));
  EXPECT_FALSE(asleep.sync(1).included);
  EXPECT_TRUE(asleep.agrees_with(first));
}

// Covers LOCO-17, LOCO-32.
TEST_F(Rounds, ABadContributionIsNamedAndLeftOut) {
  const SigningKey key = SigningKey::generate();
  Peer peer(store_, {.trainers = 4, .key = key});
  const RoundStore rounds(Repository(store_), {});
  const RunId run = rounds.fetch_round(0).origin.run;
  const auto offer = [&](Model theta, std::uint32_t rank, const SigningKey& signer) {
    Bytes bundle = contribute(theta.tensors(), peer.local(1).tensors(), Model().tensors(),
                              {run, 1, rank, Gate::bf16, signer});
    rounds.put_contribution(adopt_bundle("", std::move(bundle), {}));
  };
  offer(peer.theta, 1, SigningKey::generate());
  offer(peer.local(2), 2, key);
  offer(peer.theta, 3, key);
  store_->put(contribution_key(1, 4), store_->find(contribution_key(1, 3))->bytes);
  EXPECT_THAT(peer.sync(3).members, ElementsAre(0, 3));
  EXPECT_THAT(peer.notices, testing::AllOf(HasSubstr("rank 1 (untrusted)"), HasSubstr("rank 2 (wrong_base)"),
                                           HasSubstr("rank 4 (malformed)")));
  EXPECT_ERROR(untrusted, "unknown signer", Peer(store_, {.rank = 5, .key = SigningKey::generate()}));
}

// Covers LOCO-32, LOCO-35.
TEST_F(Rounds, EntriesThatMissTheirChecksumAreLeftOutOfTheSeal) {
  Peer peer(store_, {.trainers = 2});
  const RoundStore rounds(Repository(store_), {});
  const Bytes sound = contribute(peer.theta.tensors(), peer.local(1).tensors(), Model().tensors(),
                                 {rounds.fetch_round(0).origin.run, 1, 1, Gate::everything});
  Contribution faulty = open_bundle("", sound, {});
  ThreadPool pool(1);
  const Packed packed = pack_blocks(2, pool, [&](unsigned, std::uint64_t block, Bytes& payload) {
    payload.assign(faulty.payloads[block].begin(), faulty.payloads[block].end());
    payload.at(0) ^= 1;
  });
  faulty.root.packs = packed.packs;
  Bytes bundle = encode_contribution(faulty.root, {});
  append(bundle, packed.bytes);
  rounds.put_contribution(adopt_bundle("", std::move(bundle), {}));
  EXPECT_THAT(peer.sync(2).members, ElementsAre(0));
  EXPECT_THAT(peer.notices, HasSubstr("rank 1 (mismatch)"));
}

TEST_F(Rounds, ADamagedSnapshotGivesWayToAnOlderOneOrToRoundZero) {
  Peer first(store_, {.deadline = 0ms});
  for (unsigned round = 1; round <= 2; ++round) {
    first.sync(round);
    first.trainer.snapshot();
  }
  const Snapshot newest = RoundStore(Repository(store_), {}).fetch_snapshot(2);
  store_->put(pack_key(snapshot_prefix(2), newest.momentum.at(0)), bytes_of("damaged"));
  const Peer from_older(store_, {.rank = 1}, 7);
  EXPECT_TRUE(from_older.agrees_with(first));
  EXPECT_THAT(from_older.notices, HasSubstr("refused the snapshot of round 2 (corrupt)"));

  store_->put(snapshot_key(1), bytes_of("damaged"));
  EXPECT_TRUE(Peer(store_, {.rank = 2}).agrees_with(first));
  EXPECT_ERROR(corrupt, snapshot_prefix(2), Peer(store_, {.rank = 3}, 7));
  store_->remove(contribution_key(2, 0));
  EXPECT_ERROR(corrupt, snapshot_prefix(2), Peer(store_, {.rank = 3}));
}

// Covers LOCO-31.
TEST_F(Rounds, ARankOrADirectoryServesOneTrainer) {
  {
    Peer one(store_, {.state_dir = directory_.path()});
    Peer twin(store_, {});
    one.sync(1);
    EXPECT_ERROR(conflict, "as rank 0", twin.sync(2));
    EXPECT_TRUE(twin.error == Model());
    EXPECT_ERROR(busy, "another trainer", Peer(store_, {.rank = 1, .state_dir = directory_.path()}));
  }
  EXPECT_ERROR(usage, "that of rank 0", Peer(store_, {.rank = 1, .state_dir = directory_.path()}));
  const auto other = std::make_shared<MemoryStore>();
  const Peer opener(other, {});
  EXPECT_ERROR(rollback, "another run", Peer(other, {.state_dir = directory_.path()}));
  store_->has_preconditions = false;
  EXPECT_ERROR(unsupported, "create-only", Peer(store_, {}));
}

// Covers LOCO-8, LOCO-26, LOCO-28.
TEST_F(Rounds, ARoundThatLiesChangesNothing) {
  Peer behind(store_, {.rank = 1});
  Peer(store_, {.deadline = 0ms}).sync(1);
  const Round honest = RoundStore(Repository(store_), {}).fetch_round(1);
  Round round = honest;
  round.settings.lr = 0.5F;
  store_->put(round_key(1), encode_round(round, {}));
  EXPECT_ERROR(mismatch, round_key(1), behind.sync(2));
  round = honest;
  round.parent = Digest{};
  store_->put(round_key(1), encode_round(round, {}));
  EXPECT_ERROR(rollback, round_key(1), behind.sync(2));
  EXPECT_TRUE(behind.theta == Model(1003, 0.02F) && behind.momentum == Model());
}

TEST_F(Rounds, AQuorumOutlastsTheDeadline) {
  Peer a(store_, {.rank = 0, .deadline = 0ms, .quorum = 2});
  Peer b(store_, {.rank = 1, .deadline = 0ms, .quorum = 2});
  auto waiting = std::async([&] { return a.sync(1); });
  EXPECT_EQ(waiting.wait_for(50ms), std::future_status::timeout);
  b.sync(2);
  EXPECT_THAT(waiting.get().members, ElementsAre(0, 1));
}

}  // namespace
}  // namespace pulsepack::loco
