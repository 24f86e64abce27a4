// What a rule drops, what it spares, and what is checked before anything goes.
#include "prune/test_run.h"

namespace pulsepack::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

void rot(TestRun& run, std::string_view suffix) {
  const std::string key = run.key_ending(suffix);
  run.connect()->flip_bit(key, 8 * (run.objects().at(key) - 1));
}

Numbers steps_with_all_files(TestRun& run) {
  Numbers steps;
  for (const KeptStep& step : run.history()) {
    if (step.pruned_files == 0) steps.push_back(number_of(step.step));
  }
  return steps;
}

TEST(Rules, TheStoredMilestonesOutliveRulesThatLeaveThemOut) {
  TestRun run;
  run.options = {.anchor_every = 1, .prune = true, .retention = Retention{.keep_steps = 9, .keep_every = 4}};
  run.publish_steps(1, 9);
  run.prune({.keep_steps = 3});
  EXPECT_THAT(run.steps(), ElementsAre(4, 7, 8, 9));
  run.options.retention = {.keep_steps = 1};
  run.publish(10);
  EXPECT_THAT(run.steps(), ElementsAre(4, 8, 10));
  EXPECT_THAT(run.notices,
              Contains(HasSubstr(
                  "now keeps the last step, the steps that 4 divides; before, it kept the last 9 steps")));
  run.prune({.keep_steps = 1, .drop_milestones = true});
  EXPECT_THAT(run.steps(), ElementsAre(10));
}

TEST(Rules, AFileMilestoneKeepsItsStep) {
  TestRun run;
  run.optimizer_size = 100;
  run.options = {.anchor_every = 1, .prune = true, .retention = Retention{.files = {{"*.pt", 9, 3}}}};
  run.publish_steps(1, 8);
  run.prune({.files = {{"*.pt", 1}}});
  EXPECT_THAT(steps_with_all_files(run), ElementsAre(3, 6, 8));
  run.prune({.keep_steps = 2});
  EXPECT_THAT(run.steps(), ElementsAre(3, 6, 7, 8));
  run.prune({.keep_steps = 1, .files = {{"*.pt", 1, 6}}});
  EXPECT_THAT(run.steps(), ElementsAre(6, 8));
}

TEST(Rules, TheDefaultIsNotForAStoreThatWasPrunedByOtherRules) {
  for (const Retention& by_hand : {Retention{.keep_every = 2}, Retention{.files = {{"*.pt", 1}}}}) {
    TestRun run;
    run.optimizer_size = 100;
    run.publish_steps(1, 3);
    run.prune(by_hand);
    run.options.prune = true;
    run.publish(4);
    EXPECT_FALSE(read_history(run.store).retention);
    EXPECT_THAT(run.notices, ElementsAre(HasSubstr("nothing is pruned")));
  }
}

TEST(Rules, AStepThatIsNoCheckpointTakesNoOthersPlace) {
  const Retention last_two{.keep_steps = 2, .keep_anchors = 2, .files = {{"*.pt", 1}}};
  for (const SaveNote& odd : {SaveNote{.in_doubt = true}, SaveNote{.is_final = true}}) {
    TestRun run;
    run.optimizer_size = 100;
    run.options = {.anchor_every = 1, .prune = true, .retention = last_two};
    run.publish_steps(1, 3);
    run.save = odd;
    run.publish_steps(4, 5);
    run.prune(last_two);
    EXPECT_THAT(run.steps(), ElementsAre(2, 3, 4, 5));
    EXPECT_THAT(steps_with_all_files(run), ElementsAre(3, 4, 5));
    run.save = {};
    run.publish_steps(6, 7);
    EXPECT_EQ(run.steps(), numbers(odd.is_final ? 4 : 6, 7));
    run.prune({.keep_steps = 2, .drop_milestones = true});
    EXPECT_THAT(run.steps(), ElementsAre(6, 7));
  }
}

TEST(Rules, AnAbandonedMilestoneStaysWithItsFiles) {
  TestRun run;
  run.optimizer_size = 100;
  run.publish_steps(1, 9);
  run.publish_steps(2, 3);
  const Pruned pruned = run.prune({.keep_steps = 1, .keep_every = 4, .files = {{"*.pt", 1, 7}}});
  EXPECT_THAT(run.steps(), ElementsAre(4, 7, 8, 3));
  EXPECT_THAT(steps_with_all_files(run), ElementsAre(7, 3));
  EXPECT_THAT(list_deletions(pruned), ElementsAre("2 steps: 1-2", "5 abandoned steps: 2-3, 5-6, 9",
                                                  "1 anchor", "files from 2 steps: 4, 8 ('optimizer.pt')"));
  EXPECT_TRUE(run.is_tidy());
}

TEST(Rules, InsertsDoNotAgeAnAbandonedStep) {
  TestRun run;
  for (const std::uint64_t step : {10, 20, 30, 40, 35}) run.publish(step);
  run.inserts = true;
  run.publish_steps(1, 4);
  run.prune({.keep_steps = 2});
  EXPECT_THAT(run.steps(), ElementsAre(30, 40, 35));
  EXPECT_TRUE(run.is_tidy());
}

// Covers PRU-10.
TEST(Proof, NothingGoesWhileWhatStaysHasRotted) {
  const auto expect_refusal = [](std::string_view folder, std::string_view pack, const Retention& retention) {
    TestRun run;
    run.optimizer_size = 100;
    run.options.anchor_every = 3;
    run.publish_steps(1, 8);
    for (const std::string& key : run.connect()->keys(folder)) {
      if (key.ends_with(pack)) rot(run, key);
    }
    const auto before = run.objects();
    EXPECT_ERROR(corrupt, "nothing was pruned", run.prune(retention));
    EXPECT_EQ(run.objects(), before);
  };
  expect_refusal("anchors/", "step7.pack", {.keep_steps = 2});
  // The anchor that would go is the only way around this delta.
  expect_refusal("deltas/", "step4.pack", {.keep_anchors = 1, .keep_every = 1});
  expect_refusal("deltas/", "step8.pack", {.keep_steps = 2});
  expect_refusal("deltas/", "step5.pack", {.keep_steps = 5});
  expect_refusal("deltas/", "step8.pack", {.files = {{"*.pt", 1}}});
}

TEST(Proof, AMergedDeltaIsCheckedBeforeItBecomesTheOnlyPath) {
  TestRun run;
  run.publish_steps(0, 5);
  const auto plain = run.objects();
  ASSERT_EQ(compact(run.store).size(), 1);
  for (const auto& [key, size] : run.objects()) {
    if (!plain.contains(key) && key.ends_with(".pack")) rot(run, key);
  }
  EXPECT_ERROR(corrupt, "nothing was pruned", run.prune({.keep_every = 4}));
  EXPECT_EQ(rebuild(run.store).files, run.files);
}

TEST(Proof, ARunningPassWaitsForAGoodAnchor) {
  TestRun run;
  run.offers_base = true;
  run.options = {.anchor_every = 3, .prune = true, .retention = Retention{.keep_steps = 2}};
  run.publish_steps(1, 4);
  rot(run, "step4.pack");
  run.publish_steps(5, 7);
  EXPECT_EQ(run.steps(), numbers(1, 7));
  EXPECT_THAT(run.notices, Contains(HasSubstr("pruning failed")));
  run.publish(8);
  EXPECT_THAT(run.steps(), ElementsAre(7, 8));
  EXPECT_THAT(run.notices.back(), HasSubstr("dropped 6 steps: 1-6"));
  EXPECT_TRUE(run.is_tidy());
}

TEST(Proof, ARunningPassReadsNoMoreAsMilestonesPileUp) {
  TestRun run;
  run.offers_base = true;
  run.options = {.anchor_every = 4, .prune = true, .retention = Retention{.keep_steps = 2, .keep_every = 4}};
  const auto connection = run.connect();
  StepPublisher publisher(connection, run.options, quick_runtime());
  Numbers requests;
  for (const std::uint64_t step : numbers(0, 79)) {
    run.publish(publisher, step);
    if (step % 16 == 15) requests.push_back(connection->requests.exchange(0));
  }
  EXPECT_EQ(requests[4], requests[1]);
}

}  // namespace
}  // namespace pulsepack::test
