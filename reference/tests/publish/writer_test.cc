// Publishing: its rules, and what it does when things fail.
#include <future>
#include <latch>

#include "chain/chain_writer.h"
#include "format/limits.h"
#include "pipeline/edge_writer.h"
#include "publish/step_publisher.h"
#include "pulsepack/history.h"
#include "pulsepack/prune.h"
#include "pulsepack/watch.h"
#include "runs/fixture.h"
#include "servers/fault_server.h"
#include "servers/real_servers.h"

namespace pulsepack::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::uint64_t> steps_where(Store& store, const std::function<bool(const KeptStep&)>& wanted) {
  std::vector<std::uint64_t> steps;
  for (const KeptStep& step : read_history(store).steps) {
    if (wanted(step)) steps.push_back(number_of(step.step));
  }
  return steps;
}

std::vector<std::uint64_t> anchored_steps(Store& store) {
  return steps_where(store, [](const KeptStep& step) { return step.anchor_size.has_value(); });
}

// Covers WRI-7.
TEST(Writer, RepeatsChangeNothingAndOtherContentConflicts) {
  TestRun run;
  for (unsigned step = 1; step <= 3; ++step) run.publish(2 * step, small_checkpoint(step));
  const std::vector<std::string> keys = run.store->keys();
  const Bytes chain = run.store->find(kChainKey)->bytes;
  EXPECT_TRUE(run.publish(4, small_checkpoint(2)).was_there);
  EXPECT_ERROR(conflict, "[publish_with_rewind 4]", run.publish(4, small_checkpoint(7)));
  EXPECT_ERROR(conflict, "[insert] [give_higher_step] [publish_with_rewind 5]",
               run.publish(5, small_checkpoint(2)));
  EXPECT_EQ(run.store->keys(), keys);
  EXPECT_EQ(run.store->find(kChainKey)->bytes, chain);
}

// Covers CHN-7.
TEST(Writer, RewindKeepsAbandonedStepsByManifestAcrossPages) {
  TestRun run;
  run.options.anchor_every = 0;
  std::vector<Published> first;
  for (unsigned step = 0; step < 90; ++step) first.push_back(run.publish(step, small_checkpoint(step, 200)));
  ASSERT_FALSE(run.store->keys("pages/").empty());
  run.publish(4, small_checkpoint(4, 200, 1), {.rewind = true});
  EXPECT_THAT(steps_where(*run.store, [](const KeptStep& step) { return !step.abandoned; }),
              ElementsAre(0, 1, 2, 3, 4));
  EXPECT_EQ(run.restored(), small_checkpoint(4, 200, 1));
  EXPECT_EQ(run.restored(std::nullopt, {.step = {.manifest = first[89].manifest}}),
            small_checkpoint(89, 200));
  EXPECT_ERROR(not_found, "no step 5", run.restored(5));
}

TEST(Writer, AnchorsCountPublishesAndStandAlone) {
  TestRun run;
  run.options.anchor_every = 3;
  for (const unsigned step : {0, 10, 20, 30, 40, 41}) run.publish(step, small_checkpoint(step));
  run.publish(42, small_checkpoint(41));
  EXPECT_LT(read_history(*run.store).steps.back().deltas.at(0).size, 200);
  EXPECT_THAT(anchored_steps(*run.store), ElementsAre(0, 30, 42));
  run.store->refuse("get", "deltas/");
  EXPECT_EQ(run.restored(42), small_checkpoint(41));
}

// Covers WRI-8.
TEST(Writer, WrongBaseIsAnErrorAndLeavesNothing) {
  TestRun run;
  run.publish(1, small_checkpoint(1));
  const std::vector<std::string> keys = run.store->keys();
  EXPECT_ERROR(wrong_base, "tensor 'w'",
               run.publish(2, small_checkpoint(2), {.base = run.save(small_checkpoint(0))}));
  // Here the wrong part of the base equals the new step, so no coded block would betray it.
  EXPECT_ERROR(wrong_base, "tensor 'w'",
               run.publish(2, small_checkpoint(2), {.base = run.save(small_checkpoint(2))}));
  EXPECT_ERROR(wrong_base, "",
               run.publish(2, small_checkpoint(2), {.base = run.save(small_checkpoint(1, 5000))}));
  EXPECT_EQ(run.store->keys(), keys);
}

TEST(Writer, LastCheckpointServesAsBaseOnlyWhileIntact) {
  TestRun run;
  Publisher publisher(run.store, {}, run.runtime);
  publisher.publish(run.save(small_checkpoint(0)));
  const fs::path second = run.save(small_checkpoint(1));
  publisher.publish(second);
  EXPECT_EQ(run.store->pack_bytes_read, 0);
  write_tree(second, small_checkpoint(9));
  EXPECT_TRUE(publisher.publish(run.save(small_checkpoint(2))).delta_size);
  EXPECT_EQ(run.restored(2), small_checkpoint(2));
}

// Covers WRI-9.
TEST(Writer, CheckpointThatChangesIsNotCommitted) {
  TestRun run;
  run.publish(1, small_checkpoint(1));
  const std::vector<std::string> keys = run.store->keys();
  const fs::path path = run.save(small_checkpoint(2));
  run.runtime.on_progress = [&](const Progress&) { write_text(path / "config.json", "[]"); };
  EXPECT_ERROR(bad_checkpoint, "config.json", Publisher(run.store, {}, run.runtime).publish(path));
  EXPECT_EQ(run.store->keys(), keys);
}

TEST(Writer, FailedStepIsReportedAndTheNextBuildsOnACommittedOne) {
  TestRun run;
  run.publish(1, small_checkpoint(1));
  run.store->refuse("put", "");
  EXPECT_ERROR(unavailable, "link is down", run.publish(2, small_checkpoint(2)));
  run.store->before = nullptr;
  run.publish(3, small_checkpoint(3));
  EXPECT_EQ(read_history(*run.store).steps.back().deltas.at(0).base, Step{1});
  EXPECT_EQ(run.restored(), small_checkpoint(3));
}

TEST(Writer, AnchorStandsInForADeltaThatCannotBeMade) {
  for (const char* lost : {"anchors/", "manifests/", ""}) {
    TestRun run;
    run.publish(1, small_checkpoint(1));
    if (*lost == '\0') {
      run.store->refuse("put", "deltas/");
    } else {
      run.store->remove(run.store->keys(lost).front());
    }
    EXPECT_FALSE(run.publish(2, small_checkpoint(2)).delta_size) << lost;
    EXPECT_THAT(run.notices, ElementsAre(HasSubstr("anchor")));
    EXPECT_EQ(run.restored(), small_checkpoint(2));
  }
}

// Without the right to list, S3 answers 403 for an absent object.
TEST(Writer, ADeniedManifestMayHaveBeenPruned) {
  TestRun run;
  for (unsigned step = 1; step <= 3; ++step) run.publish(step, small_checkpoint(step));
  const auto deny = [&](const std::string& suffix, const std::function<void()>& first) {
    run.store->before = [=](std::string_view request, const std::string& key) {
      if (request != "get" || !key.ends_with(suffix)) return;
      first();
      throw Error(ErrorClass::denied, "forbidden", key);
    };
  };
  deny("step1.manifest", [] {});
  EXPECT_ERROR(denied, "forbidden", run.publish(1, small_checkpoint(1)));
  deny("step1.manifest", [&] { prune(run.store->behind(), {.retention = Retention{2}}, run.runtime); });
  EXPECT_ERROR(conflict, "[publish_with_rewind 1]", run.publish(1, small_checkpoint(1)));
  deny("step3.manifest", [] {});
  EXPECT_TRUE(run.publish(4, small_checkpoint(4)).anchor_size);
  EXPECT_EQ(run.restored(), small_checkpoint(4));
}

TEST(Writer, FailedAnchorIsMadeUpForByTheNextPublish) {
  TestRun run;
  run.options.anchor_every = 2;
  run.publish(1, small_checkpoint(1));
  run.store->refuse("put", "anchors/");
  for (const unsigned step : {2, 3}) run.publish(step, small_checkpoint(step));
  EXPECT_THAT(run.notices, ElementsAre(HasSubstr("step 3 is published, but its anchor is not")));
  run.store->before = nullptr;
  run.publish(4, small_checkpoint(4));
  EXPECT_THAT(anchored_steps(*run.store), ElementsAre(1, 4));
}

// Covers WRI-5, STO-14.
TEST(Writer, LostReplyAndThenRefusalIsSuccess) {
  FaultServer server(Service::s3);
  TestRun run;
  Publisher publisher(server.open(), {}, run.runtime);
  for (unsigned step = 0; step < 2; ++step) {
    server.script({"PUT", "chain"}, {Fault::lost_reply});
    EXPECT_FALSE(publisher.publish(run.save(small_checkpoint(step))).was_there);
  }
  EXPECT_THAT(server.log({"PUT", "chain"}),
              testing::Contains(testing::Field(&LoggedRequest::status, 412)).Times(2));
  EXPECT_EQ(read_history(server.objects()).generation, 2);
}

// Covers WRI-6.
TEST(Writer, NothingIsDeletedWhileACommitMayStillLand) {
  struct DelayingStore : HookedStore {
    bool compare_and_swap(const std::string& key, ByteView bytes,
                          const std::optional<ObjectVersion>& expected) override {
      if (!expected) return HookedStore::compare_and_swap(key, bytes, expected);
      land = [this, key, copy = Bytes(bytes.begin(), bytes.end()), expected] {
        return HookedStore::compare_and_swap(key, copy, expected);
      };
      throw Error(ErrorClass::unavailable, "timed out", key);
    }
    std::function<bool()> land;
  };
  const auto store = std::make_shared<DelayingStore>();
  TestRun run;
  run.store = store;
  run.publish(1, small_checkpoint(1));
  EXPECT_ERROR(unavailable, "timed out", run.publish(2, small_checkpoint(2)));
  ASSERT_TRUE(store->land());
  EXPECT_EQ(run.restored(2), small_checkpoint(2));
}

// Covers WRI-4, WRI-1.
TEST(Writer, RebasesOnHarmlessCommitsAndGivesUpOnOthers) {
  TestRun run;
  run.publish(1, small_checkpoint(1));
  const auto commit_meanwhile = [&](const ChainChange& change) {
    run.store->once_before("swap", kChainKey, [&run, change] {
      ChainWriter writer(Repository(*run.store), {}, run.runtime);
      ChainView view = writer.load();
      Attempt attempt(Repository(*run.store), view.chain().generation, run.runtime);
      writer.commit(std::move(view), attempt, change);
    });
  };
  commit_meanwhile([](const ChainView*, ChainEdit& edit) { edit.chain.sweep_floor = 1; });
  run.publish(2, small_checkpoint(2));
  for (const std::string& key : run.store->keys("deltas/")) EXPECT_EQ(generation_of_key(key), 1);

  const std::vector<std::string> keys = run.store->keys(".step");
  commit_meanwhile([](const ChainView*, ChainEdit& edit) { edit.chain.sweep_floor = edit.chain.generation; });
  EXPECT_ERROR(conflict, "sweep", run.publish(3, small_checkpoint(3)));
  commit_meanwhile([](const ChainView*, ChainEdit& edit) { ++edit.chain.epoch; });
  EXPECT_ERROR(conflict, "recovered", run.publish(3, small_checkpoint(3)));
  EXPECT_EQ(run.store->keys(".step"), keys);

  // Covers VER-4.
  commit_meanwhile([](const ChainView*, ChainEdit& edit) { edit.chain.write_features = {"x-later"}; });
  EXPECT_ERROR(unsupported, "x-later", run.publish(3, small_checkpoint(3)));
  EXPECT_EQ(run.restored(), small_checkpoint(2));
}

TEST(Writer, PruneReportsADeleteThatIsDenied) {
  TestRun run;
  for (unsigned step = 1; step <= 3; ++step) run.publish(step, small_checkpoint(step));
  run.store->before = [](std::string_view operation, const std::string& key) {
    if (operation == "remove") throw Error(ErrorClass::denied, "no right to delete", key);
  };
  EXPECT_ERROR(denied, "[sweep_orphans]", prune(*run.store, {.retention = Retention{1}}, run.runtime));
  EXPECT_EQ(run.restored(), small_checkpoint(3));
}

// Covers WRI-3.
TEST(Writer, ContinuesOnlyAChainOfItsOwnKey) {
  TestRun run;
  run.options.writer.key = SigningKey::generate();
  run.publish(1, small_checkpoint(1));
  run.options.writer.key = SigningKey::generate();
  EXPECT_ERROR(untrusted, "another", run.publish(2, small_checkpoint(2)));
  run.options.writer.key.reset();
  EXPECT_ERROR(untrusted, "no key", run.publish(2, small_checkpoint(2)));

  TestRun unsigned_run;
  unsigned_run.publish(1, small_checkpoint(1));
  unsigned_run.options.writer.key = SigningKey::generate();
  EXPECT_ERROR(untrusted, "not signed", unsigned_run.publish(2, small_checkpoint(2)));
}

TEST(Writer, NoticesThatItsChainWasRolledBack) {
  TestRun run;
  Publisher publisher(run.store, {}, run.runtime);
  publisher.publish(run.save(small_checkpoint(0)));
  const Bytes old_chain = run.store->find(kChainKey)->bytes;
  publisher.publish(run.save(small_checkpoint(1)));
  run.store->put(kChainKey, old_chain);
  EXPECT_ERROR(rollback, "went back", publisher.publish(run.save(small_checkpoint(2))));
}

// Covers STO-15.
TEST(Writer, StoreWithoutPreconditionsNeedsAPromise) {
  FaultServer server(Service::s3);
  server.fail_randomly(1, 1, {Fault::ignore_preconditions});
  TestRun run;
  const fs::path path = run.save(small_checkpoint(0));
  EXPECT_ERROR(unsupported, "[single_writer]", Publisher(server.open()).publish(path));
  EXPECT_FALSE(server.objects().find(kChainKey));
  EXPECT_EQ(Publisher(server.open(), {.writer = {.single_writer = true}}).publish(path).step, Step{0});
}

// The first round races to create the store.
void expect_one_winner_of_eight(const std::string& location) {
  TestRun run;
  for (unsigned step = 1; step <= 3; ++step) {
    std::latch start(8);
    std::vector<std::future<bool>> writers;
    for (unsigned i = 0; i < 8; ++i) {
      writers.push_back(std::async(std::launch::async, [&, path = run.save(small_checkpoint(step, 4000, i))] {
        Publisher publisher(open_store(location));
        start.arrive_and_wait();
        try {
          publisher.publish(path, {.step = Step{step}});
          return true;
        } catch (const Error& error) {
          EXPECT_EQ(error.error_class(), ErrorClass::conflict) << error.what();
          return false;
        }
      }));
    }
    std::vector<unsigned> winners;
    for (unsigned i = 0; i < 8; ++i) {
      if (writers[i].get()) winners.push_back(i);
    }
    ASSERT_EQ(winners.size(), 1);
    const fs::path out = run.new_path();
    restore(*open_store(location), out);
    EXPECT_EQ(read_tree(out), small_checkpoint(step, 4000, winners[0]));
  }
  std::size_t manifests = 0;
  open_store(location)->list("manifests/", [&](const ListedObject&) { ++manifests; });
  EXPECT_EQ(manifests, 3);
}

TEST(Writer, OneOfEightWinsInADirectory) {
  const TempDir folder;
  expect_one_winner_of_eight(folder / "store");
}

TEST(Writer, OneOfEightWinsOnMinio) {
  REQUIRE_MINIO();
  expect_one_winner_of_eight(fresh_minio_url());
}

TEST(Writer, DeltasOvertakeASlowAnchorWhileWatching) {
  TestRun run;
  run.publish(1, small_checkpoint(1));
  for (unsigned step = 2; step <= 6; ++step)
    write_tree(run.folder / fmt::format("out/checkpoint-{}", step), small_checkpoint(step));
  std::promise<void> open_link;
  std::promise<void> anchor_committed;
  const std::shared_future<void> link = open_link.get_future().share();
  run.store->before = [&](std::string_view operation, const std::string& key) {
    if (operation == "put" && key.starts_with("anchors/")) link.wait();
  };
  std::stop_source stop;
  run.runtime.stop = stop.get_token();
  const auto on_published = [&](const Published& published) {
    if (published.step != Step{6}) return;
    EXPECT_THAT(anchored_steps(*run.store), ElementsAre(1));
    run.store->after_write = [&](std::string_view operation, const std::string&) {
      if (operation == "swap") anchor_committed.set_value();
    };
    open_link.set_value();
    anchor_committed.get_future().wait();
    stop.request_stop();
  };
  watch(run.store, run.folder / "out", {.anchor_every = 2}, {.on_published = on_published}, run.runtime);
  EXPECT_THAT(anchored_steps(*run.store), ElementsAre(1, 3));
  EXPECT_EQ(read_history(*run.store).steps.back().step, Step{6});
}

TEST(Writer, ADeltaIsOnItsWayLongBeforeItsLastBlock) {
  HookedStore store;
  Attempt attempt(Repository(store), 0, {});
  EdgeWriter writer(attempt, ObjectKind::delta, Step{1});
  const Bytes payload(kMiB / 4);
  for (std::uint64_t block = 0; block < 40; ++block)
    writer.add({.block = block, .payload_size = kMiB / 4, .encoding = BlockEncoding::dense}, payload);
  EXPECT_GE(store.keys().size(), 3);
  const std::vector<Pack> packs = writer.finish_packs();
  EXPECT_EQ(packs.size(), 5);
  EXPECT_EQ(store.keys().size(), 5) << "their indexes are in the root";
}

TEST(Writer, ALayoutPastTheLimitIsRefusedBeforeAnyUpload) {
  struct Unreadable : Checkpoint {
    const Layout& layout() const override { return names; }
    ByteView read(std::uint64_t, MutableByteView) override { throw std::logic_error("it was read"); }
    void check_unchanged() const override {}
    Layout names;
  } checkpoint;
  std::vector<TensorEntry> tensors;
  for (std::uint64_t i = 0; i <= limits::kLayoutSize / 1000; ++i)
    tensors.push_back({fmt::format("{:01000}", i), "U8", {0}});
  checkpoint.names = Layout({{"a.safetensors", FileKind::safetensors, 8}}, std::move(tensors));
  TestRun run;
  EXPECT_ERROR(limit, "names, shapes and digests",
               StepPublisher(run.store, {}, {}).publish(checkpoint, {}, {}));
  EXPECT_EQ(run.store->bytes_written, 0);
}

TEST(Writer, StepComesFromTheEndOfTheName) {
  EXPECT_EQ(step_in_name("out/checkpoint-500/"), Step{500});
  EXPECT_EQ(step_in_name("step-032.safetensors"), Step{32});
  EXPECT_EQ(step_in_name("run7/final"), std::nullopt);
  EXPECT_EQ(step_in_name("snapshots/12fd25f77366fa6b3b4b768ec3050bf629380123"), std::nullopt);
  EXPECT_ERROR(limit, "[give_step]", step_in_name("step-99999999999999999999"));
}

}  // namespace
}  // namespace pulsepack::test
