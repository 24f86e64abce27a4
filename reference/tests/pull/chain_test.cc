// Which chains a pulled directory accepts, and how it copes with a faulty store.
#include "base/sha256.h"
#include "checkpoint/state_folder.h"
#include "format/layout_pages.h"
#include "pipeline/step_contents.h"
#include "pull/pull_fixture.h"
#include "pulsepack/prune.h"
#include "repository/chain_view.h"
#include "servers/fault_server.h"

namespace pulsepack::test {
namespace {

using testing::HasSubstr;

class PulledChain : public PullFixture {
 protected:
  Bytes object(const std::string& key) const { return store->find(key)->bytes; }

  // The packs that publishing the next step adds to this folder.
  std::string publish_for_pack(std::uint64_t step, std::string_view folder) {
    const std::vector<std::string> before = store->keys(".pack");
    publish_run(step, step);
    for (const std::string& key : store->keys(".pack")) {
      if (key.starts_with(folder) && std::ranges::count(before, key) == 0) return key;
    }
    throw std::logic_error("no new pack");
  }

  // Signs a head whose manifest names this path.
  void publish_path(const std::string& path) {
    const ChainView view = ChainView::load(Repository(*store), std::nullopt);
    Chain chain = view.chain();
    StepRecord& head = chain.records.steps.back();
    Manifest manifest = fetch_manifest(Repository(*store), view.identity().run, head);
    manifest.file_pages = {
        {.inlined = encode_file_pages(std::array{FileEntry{path, FileKind::opaque, 1}})[0]}};
    const Bytes bytes = encode_manifest(manifest);
    head.manifest = {head.manifest.key, bytes.size(), sha256(bytes)};
    store->put(head.manifest.key, bytes);
    store->put(kChainKey,
               seal_envelope(ObjectKind::chain, view.identity(), encode_chain(chain), publishing.writer.key));
  }
};

TEST_F(PulledChain, OneStepBehindTakesAtMostFiveRequestsAndNoAnchor) {
  model = DriftingModel(300, 200);  // enough tensors for pages of their own
  publishing.anchor_every = 2;
  FaultServer server(Service::http, store->objects);
  publish_run(1, 2);
  pull_to();
  for (std::uint64_t step = 3; step <= 4; ++step) {
    publish_run(step, step);
    server.clear_log();
    EXPECT_EQ(pull(server.open(), dir).deltas, 1U);
    EXPECT_LE(server.log().size(), 5U);
    EXPECT_TRUE(server.log({.key_prefix = "anchors/"}).empty());
    for (const LoggedRequest& request : server.log({.key_prefix = "deltas/"}))
      EXPECT_THAT(request.key, HasSubstr(fmt::format("step{}.", step)));
    EXPECT_TRUE(holds(steps[step]));
  }
  Puller puller(server.open(), dir);
  EXPECT_FALSE(puller.prepare());
  server.clear_log();
  EXPECT_FALSE(puller.prepare());
  EXPECT_THAT(server.log(), testing::ElementsAre(testing::Field(&LoggedRequest::status, 304)));
}

TEST_F(PulledChain, AnEmptyStepIsAStepAndAnAnchorAloneHasFrozenTensors) {
  publishing.anchor_every = 2;
  publish_run(1, 1);
  pull_to();
  publish(2, steps[1]);
  EXPECT_TRUE(pull_to().changed);
  ++model.tensors[0].data[0];
  ASSERT_TRUE(publish(3, model.one_file()).anchor_size);
  for (const std::string& key : store->keys("deltas/")) store->remove(key);
  dir = temp / "fresh";
  EXPECT_EQ(pull_to().deltas, 0U);
  EXPECT_TRUE(holds(steps[3]));
}

TEST_F(PulledChain, NoticesARewindThatReusesItsStepNumber) {
  publish_run(1, 5);
  const Digest old = pull_to().now.manifest;
  publish(4, model.drift().one_file(), true);
  publish_run(5, 5);
  EXPECT_NE(pull_to().now.manifest, old);
  EXPECT_TRUE(holds(steps[5]));
}

// Covers LOC-4.
TEST_F(PulledChain, ADeltaWhoseLastTensorIsWrongLeavesTheBaseIntact) {
  model = DriftingModel(300'000);
  publish_run(1, 1);
  pull_to();
  for (TestTensor& tensor : model.tensors) tensor.data = random_bytes(tensor.data.size(), tensor.data[0]);
  const std::string pack = publish_for_pack(2, "");
  const Bytes good = object(pack);
  Bytes bad = good;
  ++bad[bad.size() - 100];
  store->put(pack, bad);
  EXPECT_ERROR(corrupt, pack, pull_to());
  EXPECT_TRUE(holds(steps[1]));
  store->put(pack, good);
  pull_to();
  EXPECT_TRUE(holds(steps[2]));
}

TEST_F(PulledChain, AMissingPackMeansAnotherPathOrAnError) {
  publishing.anchor_every = 2;
  publish_run(1, 1);
  pull_to();
  const std::string pack = publish_for_pack(2, "deltas/");
  publish_run(3, 3);
  store->remove(pack);
  EXPECT_ERROR(missing, "no other anchor or delta", pull_to(2));
  EXPECT_TRUE(holds(steps[1]));
  EXPECT_TRUE(pull_to().from_anchor);
  EXPECT_THAT(notices, HasSubstr("taking another path"));
  EXPECT_TRUE(holds(steps[3]));
}

TEST_F(PulledChain, CatchesUpAfterItsStepWasPruned) {
  publish_run(1, 1);
  pull_to();
  publish_run(2, 4);
  prune(*store, {.retention = Retention{.keep_steps = 1}});
  pull_to();
  EXPECT_TRUE(holds(steps[4]));
  EXPECT_ERROR(pruned, "step 1", pull_to(1));
}

// Covers LOC-11, RED-7.
TEST_F(PulledChain, RefusesANewRunUntilToldToStartOver) {
  publish(1, model.two_shards());
  pull_to();
  const Tree old = steps[1];
  store = std::make_shared<WatchedStore>();
  publish_run(1, 1);
  EXPECT_ERROR(rollback, "[start_over", pull_to());
  EXPECT_TRUE(holds(old));
  options.start_over = true;
  pull_to();
  EXPECT_TRUE(holds(steps[1]));
  options.start_over = false;
  EXPECT_FALSE(pull_to().changed);
  flip_byte(state_folder_of(dir) / "seen", 40);
  EXPECT_ERROR(corrupt, "[start_over", pull_to());
}

// Covers LOC-11, RED-8, RED-10.
TEST_F(PulledChain, RefusesAnOlderChainOrWaitsItOutAndRefusesAFork) {
  publish_run(1, 1);
  const Bytes older = object(kChainKey);
  publish_run(2, 2);
  const Bytes newer = object(kChainKey);
  pull_to();
  store->put(kChainKey, older);
  EXPECT_ERROR(rollback, "went back", pull_to());
  {
    Puller puller(store, dir, {.wait_on_older = true}, runtime);
    EXPECT_FALSE(puller.prepare());
    EXPECT_THAT(notices, HasSubstr("waiting for a newer one"));
    store->put(kChainKey, newer);
    publish_run(3, 3);
    puller.prepare().value().commit();
  }
  store->put(kChainKey, newer);
  publish_run(4, 5);
  EXPECT_ERROR(rollback, "forked", pull_to());
  EXPECT_TRUE(holds(steps[3]));
}

// Covers RED-9.
TEST_F(PulledChain, PinsTheFirstKeyAndSaysSoOnce) {
  publishing.writer.key = SigningKey::generate();
  publish_run(1, 1);
  pull_to();
  EXPECT_THAT(notices, HasSubstr("pinned the key " + publishing.writer.key->public_key().hex()));
  publish_run(2, 2);
  pull_to();
  EXPECT_EQ(notices, "");

  publish_run(3, 3);
  const ChainView view = ChainView::load(Repository(*store), std::nullopt);
  const SigningKey other = SigningKey::generate();
  RunIdentity foreign = view.identity();
  foreign.keys[0].key = other.public_key();
  store->put(kChainKey, seal_envelope(ObjectKind::chain, foreign, encode_chain(view.chain()), other));
  EXPECT_ERROR(untrusted, "[start_over", pull_to());
  store->put(kChainKey, seal_envelope(ObjectKind::chain, {foreign.run}, encode_chain(view.chain()), {}));
  EXPECT_ERROR(untrusted, "signed it before", pull_to());
  options.start_over = true;
  options.trust = publishing.writer.key->public_key();
  EXPECT_ERROR(untrusted, "", pull_to());
  EXPECT_TRUE(holds(steps[2]));
}

TEST_F(PulledChain, RefusesASignedManifestThatNamesAForbiddenPath) {
  publishing.writer.key = SigningKey::generate();
  publish(1, {{"x", {1}}});
  for (const std::string& path : std::vector<std::string>{"../x", temp / "x", ".pulsepack/state"}) {
    publish_path(path);
    fs::remove_all(dir);
    EXPECT_ERROR(malformed, "is not allowed in a checkpoint", pull_to());
    EXPECT_TRUE(holds({}));
    EXPECT_FALSE(fs::exists(temp / "x") || fs::exists(dir / ".pulsepack/state"));
  }
}

TEST_F(PulledChain, PublishAndPullCompleteWhenThirtyPercentOfRequestsFail) {
  FaultServer server(Service::s3);
  server.fail_randomly(0.3, 1,
                       {Fault::server_error, Fault::slow_down, Fault::too_many_requests, Fault::reset,
                        Fault::lost_reply, Fault::cut_body});
  const std::shared_ptr<Store> remote = server.open({.retries = 20});
  for (std::uint64_t step = 1; step <= 12; ++step) {
    publish_tree(remote, step, model.drift().one_file(), {.anchor_every = 5});
    EXPECT_EQ(pull(remote, dir).now.step, Step{step});
    ASSERT_TRUE(holds(model.one_file()));
  }
  const std::vector<LoggedRequest> log = server.log();
  EXPECT_GT(std::ranges::count_if(log, [](const LoggedRequest& r) { return r.fault != Fault::none; }),
            std::ssize(log) / 5);
}

}  // namespace
}  // namespace pulsepack::test
