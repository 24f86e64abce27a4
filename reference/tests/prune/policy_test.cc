#include "prune/test_run.h"
#include "repository/planner.h"

namespace pulsepack::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Key;
using testing::Not;

const Retention kOptimizerForTwo{.files = {{"optimizer.pt", 2}}};

// Covers PRU-1.
TEST(Compact, BringsAnyStepWithinAFewDeltasOfAnyOther) {
  TestRun run(kMiB / 4);
  run.publish_steps(0, 130);
  const std::vector<MergedDelta> added = compact(run.store, {}, quick_runtime());
  EXPECT_EQ(added.size(), 32 + 16 + 8 + 4 + 2 + 1);
  for (const MergedDelta& delta : added) EXPECT_LT(delta.size, delta.replaces);
  const ChainView view = ChainView::load(Repository(run.store), std::nullopt);
  std::size_t longest = 0;
  for (Serial held = 1; held <= 131; held += 3) {
    for (Serial target = held; target <= 131; target += 5)
      longest = std::max(longest, plan_path(view, {target, held, false}).value().hops.size());
  }
  EXPECT_LE(longest, 14);
  EXPECT_EQ(rebuild(run.store, {Step{128}}).hops, 2);
  EXPECT_TRUE(run.is_tidy());
}

TEST(Compact, GoesOnWhereItStopped) {
  TestRun run;
  run.publish_steps(0, 10);
  EXPECT_EQ(compact(run.store).size(), 3);
  const auto again = run.connect();
  EXPECT_THAT(compact(*again), IsEmpty());
  EXPECT_EQ(again->requests, 1);
  run.publish_steps(11, 12);
  const std::vector<MergedDelta> added = compact(run.store);
  ASSERT_EQ(added.size(), 1);
  EXPECT_EQ(added[0].base, Step{8});
}

TEST(Compact, AddsNothingThatSavesNothing) {
  TestRun dense;
  dense.optimizer_size = 64 * kKiB;
  dense.publish_steps(0, 4);
  const auto connection = dense.connect();
  EXPECT_THAT(compact(*connection), IsEmpty());
  EXPECT_EQ(connection->bytes_written, 0);

  // Each step replaces another file, so the merged delta has to be encoded to find that it is no smaller.
  TestRun apart;
  for (const std::uint64_t step : numbers(0, 4)) {
    apart.files["part" + std::to_string(step)] = random_bytes(64 * kKiB, step);
    apart.files["padding"] = random_bytes(kMiB, 9);
    apart.publish(step);
  }
  const auto before = apart.objects();
  EXPECT_THAT(compact(apart.store), IsEmpty());
  EXPECT_EQ(apart.objects(), before);
}

// Covers PRU-2.
TEST(Compact, CommitsNoDeltaThatDoesNotReadBack) {
  TestRun run;
  run.publish_steps(0, 4);
  const auto before = run.objects();
  const auto connection = run.connect();
  connection->once_before("put", ".delta", [&] {
    for (const auto& [key, size] : run.objects()) {
      if (!before.contains(key)) run.store.put(key, Bytes(size));
    }
  });
  EXPECT_ERROR(corrupt, "do not match their hash", compact(*connection));
  EXPECT_EQ(run.objects(), before);
}

// Covers PRU-3, PRU-4 and PRU-6.
TEST(Prune, GivesTheOldestKeptStepAFreshAnchor) {
  TestRun run;
  run.publish_steps(1, 60);
  const Pruned pruned = run.prune({.keep_steps = 3});
  EXPECT_EQ(pruned.dropped_steps.size(), 57);
  EXPECT_THAT(run.steps(), ElementsAre(58, 59, 60));
  EXPECT_THAT(run.anchors(), ElementsAre(58));
  EXPECT_ERROR(pruned, "step 57", rebuild(run.store, {Step{57}}));
  EXPECT_ERROR(not_found, "no step 61", rebuild(run.store, {Step{61}}));
  const auto before = run.objects();
  EXPECT_EQ(run.prune({.keep_steps = 3}), Pruned{.kept_steps = 3});
  EXPECT_EQ(run.objects(), before);
  EXPECT_TRUE(run.is_tidy());
}

TEST(Prune, ThinsOldHistoryAndBridgesTheGaps) {
  TestRun run;
  run.options.anchor_every = 10;
  run.publish_steps(0, 45);
  compact(run.store);
  run.prune({.keep_steps = 2, .keep_anchors = 2, .keep_every = 20});
  EXPECT_THAT(run.steps(), ElementsAre(0, 20, 30, 40, 44, 45));
  EXPECT_THAT(run.anchors(), ElementsAre(0, 30, 40));
  EXPECT_TRUE(run.is_tidy());
}

TEST(Prune, LeavesNoStepVeryFarFromAnAnchor) {
  TestRun run;
  run.options.anchor_every = 10;
  run.publish_steps(0, 100);
  run.prune({.keep_anchors = 1, .keep_every = 1});
  EXPECT_THAT(run.anchors(), ElementsAre(0, 70, 100));
}

TEST(Prune, KeepsEveryStepWholeAfterAnAnchorFailed) {
  TestRun run;
  run.options.anchor_every = 10;
  run.publish_steps(0, 9);
  const auto failing = run.connect();
  failing->before = [](std::string_view request, const std::string& key) {
    if (request == "put" && key.ends_with(".anchor")) throw Error(ErrorClass::unavailable, "no room", key);
  };
  StepPublisher publisher(failing, run.options, quick_runtime());
  for (const std::uint64_t step : numbers(10, 22)) run.publish(publisher, step);
  ASSERT_THAT(run.anchors(), ElementsAre(0));
  run.prune({.keep_steps = 5});
  EXPECT_EQ(run.steps(), numbers(18, 22));
  EXPECT_TRUE(run.is_intact());
}

TEST(Prune, DropsAbandonedStepsOnceTheyAreOld) {
  TestRun run;
  run.publish_steps(1, 5);
  run.publish_steps(4, 6);
  run.prune({.keep_steps = 5});
  EXPECT_THAT(run.steps(), ElementsAre(2, 3, 4, 5, 4, 5, 6));
  run.prune({.keep_steps = 3});
  EXPECT_THAT(run.steps(), ElementsAre(4, 5, 6));
  EXPECT_TRUE(run.is_tidy());
}

// Covers PRU-8.
TEST(Prune, KeepsASharedPageUntilItsLastManifestGoes) {
  TestRun run;
  run.add_many_files('a');
  run.publish_steps(1, 4);
  run.add_many_files('b');
  run.publish_steps(5, 6);
  const std::string page = run.key_ending("step1.files");
  run.prune({.keep_steps = 3});
  EXPECT_TRUE(run.store.find(page));
  run.prune({.keep_steps = 1});
  EXPECT_FALSE(run.store.find(page));
  EXPECT_TRUE(run.is_tidy());
}

// Covers PRU-5.
TEST(Prune, FreesTheBytesOfDroppedFiles) {
  TestRun run;
  run.optimizer_size = 2 * kMiB + 5;
  run.publish_steps(1, 6);
  const Pruned pruned = run.prune(kOptimizerForTwo);
  EXPECT_THAT(pruned.trimmed_steps, ElementsAre(Step{1}, Step{2}, Step{3}, Step{4}));
  EXPECT_LT(run.stored_size(), 2 * run.optimizer_size + 64 * kKiB);
  EXPECT_THAT(rebuild(run.store, {Step{4}}).files, ElementsAre(Key("weights")));
  EXPECT_THAT(rebuild(run.store, {Step{5}}).files, Contains(Key("optimizer.pt")));
  run.prune({.files = {{"*", 0}}});
  EXPECT_EQ(rebuild(run.store).files, run.files);
  EXPECT_TRUE(run.is_tidy());
}

TEST(Prune, RecodesAKeptFileWhoseBaseIsDropped) {
  TestRun run;
  run.files["optimizer.pt"] = random_bytes(2 * kMiB, 1);
  for (const std::uint64_t step : numbers(0, 5)) {
    ++run.files["optimizer.pt"][step];
    run.publish(step);
  }
  compact(run.store);
  run.prune(kOptimizerForTwo);
  EXPECT_TRUE(run.is_tidy());
  // A rewind builds on a step that has lost the file.
  run.publish(3);
  EXPECT_EQ(rebuild(run.store).files, run.files);
}

TEST(Prune, KeepsAFileAsLongAsAnyRuleDoes) {
  TestRun run;
  run.files["a.pt"] = run.files["b.pt"] = {1};
  run.publish_steps(1, 3);
  run.prune({.files = {{"*.pt", 1}, {"b.pt", 2}}});
  EXPECT_THAT(rebuild(run.store, {Step{2}}).files, ElementsAre(Key("b.pt"), Key("weights")));
  EXPECT_THAT(rebuild(run.store, {Step{1}}).files, ElementsAre(Key("weights")));
}

TEST(Prune, CopiesOnlyThePacksThatHoldDroppedBlocks) {
  TestRun run(34 * kMiB);
  run.files["zz.pt"] = random_bytes(kMiB, 1);
  run.publish_steps(1, 2);
  const Pruned pruned = run.prune({.files = {{"zz.pt", 1}}});
  EXPECT_LT(pruned.written.size, 4 * kMiB);
  EXPECT_TRUE(run.is_tidy());
}

TEST(Prune, ADryRunGivesTheExactFiguresAndWritesNothing) {
  TestRun run;
  run.optimizer_size = 4 * kKiB;
  run.publish_steps(1, 20);
  const Retention retention{.keep_steps = 4, .keep_every = 8, .files = kOptimizerForTwo.files};
  const auto connection = run.connect();
  connection->before = [](std::string_view request, const std::string&) {
    EXPECT_THAT(request, testing::AnyOf("get", "list"));
  };
  const Pruned rehearsed = prune(*connection, {.retention = retention, .dry_run = true});
  const auto size_without_chain = [&] { return run.stored_size() - run.objects().at("chain"); };
  const std::uint64_t before = size_without_chain();
  EXPECT_EQ(run.prune(retention), rehearsed);
  EXPECT_EQ(before - size_without_chain(), rehearsed.deleted.size - rehearsed.written.size);
}

TEST(Prune, NeedsAPolicy) {
  TestRun run;
  run.publish_steps(1, 3);
  EXPECT_ERROR(usage, "[give_retention]", prune(run.store));
  EXPECT_ERROR(usage, "UTF-8", run.prune({.files = {{"\xff", 1}}}));
  EXPECT_EQ(prune(run.store, {.sweep = Sweep::all_orphans}).kept_steps, 3);
}

// Covers PRU-10.
TEST(Prune, StopsAtDamage) {
  const auto expect_refusal = [](std::string_view suffix, bool removed, ErrorClass error_class) {
    TestRun run;
    run.options.anchor_every = 3;
    run.publish_steps(0, 4);
    const std::string key = run.key_ending(suffix);
    removed ? run.store.remove(key) : run.store.put(key, Bytes(run.objects().at(key)));
    const auto before = run.objects();
    EXPECT_TRUE(throws(error_class, key, [&] { run.prune({.keep_steps = 2}); }));
    EXPECT_TRUE(throws(error_class, key, [&] { removed ? run.prune({.keep_anchors = 1}) : run.sweep(); }));
    EXPECT_EQ(run.objects(), before);
  };
  expect_refusal("step1.delta", false, ErrorClass::corrupt);
  // The older anchor, which the policy drops, is now the only way to these steps.
  expect_refusal("step3.pack", true, ErrorClass::missing);
}

TEST(Prune, DropsAStepWhoseObjectsAreGoneAlready) {
  TestRun run;
  run.options.anchor_every = 3;
  run.publish_steps(0, 4);
  run.store.remove(run.key_ending("step0.anchor"));
  run.prune({.keep_steps = 2});
  EXPECT_EQ(run.sweep().orphans.count, 1);
  EXPECT_TRUE(run.is_intact());
}

// Covers PRU-12.
TEST(Sweep, DeletesOnlyOldUnnamedKeysOfOurOwn) {
  TestRun run(kKiB);
  run.options.anchor_every = 10;
  run.publish_steps(1, 300);
  const std::string old = "deltas/00000003-0123456789abcdef-0.step4.pack";
  const std::string leftover = run.key_ending("step1.anchor") + ".0123456789ab.tmp";
  const std::string recent = "anchors/00000300-0123456789abcdef-1.step9.anchor";
  const std::vector<std::string> strangers = {"notes.txt", "deltas/2024-notes.txt", old + ".bak",
                                              "deltas/00000003-0123456789abcdef-0.step4.txt",
                                              "other/00000003-0123456789abcdef-0.step4.pack"};
  for (const std::string& key : strangers) run.store.put(key, Bytes(1));
  for (const std::string& key : {old, leftover, recent}) run.store.put(key, Bytes(1));

  const Pruned pruned = run.sweep(Sweep::old_orphans);
  EXPECT_EQ(pruned.orphans, (ObjectTally{2, 2}));
  EXPECT_EQ(pruned.recent_orphans, (ObjectTally{1, 1}));
  EXPECT_THAT(run.objects(), Not(Contains(Key(old))));
  EXPECT_THAT(run.objects(), Not(Contains(Key(leftover))));
  EXPECT_EQ(run.sweep().orphans, (ObjectTally{1, 1}));
  for (const std::string& key : strangers) EXPECT_TRUE(run.store.find(key)) << key;
  EXPECT_TRUE(run.is_intact());
}

TEST(PublishPrune, StoresThePolicyAndAppliesItWithoutNewEdges) {
  TestRun run;
  run.options = {.anchor_every = 5, .prune = true};
  run.publish(0);
  EXPECT_EQ(read_history(run.store).retention, default_retention());
  run.options.retention = {.keep_steps = 4, .keep_anchors = 3};
  run.publish(1);
  run.options.retention.reset();
  run.publish_steps(2, 37);
  EXPECT_THAT(run.steps(), ElementsAre(25, 30, 31, 32, 33, 34, 35, 36, 37));
  EXPECT_THAT(run.anchors(), ElementsAre(25, 30, 35));
  prune(run.store);
  EXPECT_THAT(run.steps(), ElementsAre(25, 30, 34, 35, 36, 37));
  EXPECT_TRUE(run.is_tidy());
}

TEST(PublishPrune, StaysBoundedWithASingleAnchor) {
  TestRun run;
  run.options = {.anchor_every = 0, .prune = true, .retention = Retention{.keep_steps = 3}};
  run.publish_steps(0, 120);
  EXPECT_EQ(run.steps(), numbers(102, 120));
  EXPECT_TRUE(run.is_tidy());
}

TEST(PublishPrune, DropsFilesAtACostThatDoesNotGrow) {
  TestRun run;
  run.optimizer_size = 64 * kKiB;
  run.options = {.anchor_every = 0, .prune = true, .retention = kOptimizerForTwo};
  Numbers requests;
  const auto connection = run.connect();
  for (const std::uint64_t step : numbers(1, 30)) {
    // Publishing reads the path to the head, so only what comes after its commit is counted.
    connection->once_before("swap", "chain", [&] { connection->requests = 0; });
    StepPublisher publisher(connection, run.options, quick_runtime());
    run.publish(publisher, step);
    requests.push_back(connection->requests);
  }
  EXPECT_EQ(requests[29], requests[9]);
  EXPECT_LT(run.stored_size(), 4 * run.optimizer_size);
  EXPECT_TRUE(run.is_tidy());
}

TEST(PublishPrune, GathersThinnedChainPages) {
  TestRun run(kKiB);
  run.options = {
      .anchor_every = 10, .prune = true, .retention = Retention{.keep_steps = 64, .keep_every = 20}};
  run.publish_steps(0, 500);
  EXPECT_LE(ChainView::load(Repository(run.store), std::nullopt).chain().records.pages.size(), 4);
  EXPECT_TRUE(run.is_tidy());
}

}  // namespace
}  // namespace pulsepack::test
