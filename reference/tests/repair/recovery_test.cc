#include "pulsepack/copy.h"
#include "pulsepack/prune.h"
#include "pulsepack/repair.h"
#include "runs/editing_run.h"

namespace pulsepack::test {
namespace {

void lose_and_recover(EditingRun& run, const std::vector<std::shared_ptr<Store>>& mirrors = {}) {
  run.store->remove(kChainKey);
  recover_chain(*run.store, {run.options.writer, mirrors});
}

// Leaves what a writer that keeps no spares would.
void lose_spares(EditingRun& run) {
  for (const std::string& key : run.store->keys(".spare")) run.store->remove(key);
}

TEST(Recovery, GivesBackTheSameChainAfterEachKindOfCommit) {
  EditingRun run;
  run.options.writer.key = SigningKey::generate();
  const auto prune_to = [&](const Retention& retention) {
    prune(*run.store, {.writer = run.options.writer, .retention = retention});
  };
  const std::vector<std::function<void()>> commits{
      [&] {
        run.add({10, 30, 40});
      },
      [&] { run.add({20}); },
      [&] { run.tag("best", 20); },
      [&] { run.replace(30, 1); },
      [&] {
        run.add({5, 50});
      },
      [&] { run.publish(35, EditingRun::content(35), {.rewind = true}); },
      [&] { run.go_back({.tag = "best"}); },
      [&] {
        run.add({60, 70, 80});
      },
      [&] {
        prune_to({3, 0, 0, {{"optimizer.pt", 1}}});
      },
      [&] {
        run.options.prune = true;
        run.options.retention = Retention{2, 0, 5};
        run.add({90});
      },
      [&] { delete_tag(*run.store, "best", run.options.writer); }};
  for (const auto& commit : commits) {
    commit();
    const Tree intact = run.store->contents();
    const std::string steps = run.steps();
    const ChainView lost = run.view();
    const std::vector<StepRecord> records = lost.all_records();
    lose_and_recover(run);
    ASSERT_EQ(run.steps(), steps);
    const ChainView found = run.view();
    for (const StepRecord& record : records)
      EXPECT_EQ(found.select({.manifest = record.manifest.sha256}).dropped_files, record.dropped_files);
    EXPECT_EQ(found.chain().retention, lost.chain().retention);
    EXPECT_EQ(found.chain().pruned, lost.chain().pruned);
    EXPECT_TRUE(verify(*run.store, {.deep = true}).damage.empty());
    lose_and_recover(run);
    EXPECT_EQ(run.steps(), steps) << "a second time";
    run.store->set_contents(intact);
  }
  EXPECT_EQ(run.store->keys("pages/").size(), 1);
}

TEST(Recovery, ASweepAndACopyKeepWhatItNeeds) {
  EditingRun run;
  run.add({10, 30, 20});
  run.tag("best", 20);
  run.store->put("deltas/00000001-0123456789abcdef-0.pack", {});
  EXPECT_EQ(prune(*run.store, {.sweep = Sweep::all_orphans}).orphans.count, 1);
  for (const bool can_list : {true, false}) {
    run.store->before = [&](std::string_view request, const std::string&) {
      if (request == "list" && !can_list) throw Error(ErrorClass::usage, "a web server");
    };
    EditingRun mirror;
    copy_store(*run.store, *mirror.store, {.delete_dropped = true});
    lose_and_recover(mirror);
    EXPECT_EQ(mirror.steps(), "10 20:best 30");
  }
}

TEST(Recovery, ATagThatLandedSurvivesAKillAtAnyMoment) {
  for (std::uint64_t moment = 0;; ++moment) {
    EditingRun run;
    run.add({1, 2});
    run.store->outage = {run.store->requests + moment, true, true};
    try {
      set_tag(*run.store, "best", {Step{1}}, {}, run.runtime);
    } catch (const Error& error) {
      EXPECT_EQ(error.error_class(), ErrorClass::unavailable);
    }
    if (!run.store->had_outage()) break;
    run.store->outage = {};
    if (list_tags(*run.store).empty()) continue;
    run.add({3});
    lose_and_recover(run);
    EXPECT_THAT(run.steps(), testing::StartsWith("1:best 2 3")) << moment;
  }
}

TEST(Recovery, WithoutASpareItGoesByTheEvidenceAndHoldsEveryStep) {
  EditingRun run;
  run.add({10, 30, 40, 20});
  const auto recovered = [&] {
    const Tree intact = run.store->contents();
    lose_spares(run);
    lose_and_recover(run);
    std::string steps = run.steps();
    run.store->set_contents(intact);
    return steps;
  };
  EXPECT_EQ(recovered(), "10 20 30 40:recovery-hold");
  run.go_back({Step{30}});
  EXPECT_EQ(recovered(), "10 20 (30) (40) 30:recovery-hold");
  run.publish(15, EditingRun::content(15), {.rewind = true});
  run.add({25});
  EXPECT_EQ(recovered(), "10 15 (20) (30) (40) (30) 25:recovery-hold");
}

TEST(Recovery, ATagThatLeftNoSpareShowsAsAGapAndItsStepIsHeldUntilTheUserDecides) {
  EditingRun run;
  run.add({1, 2});
  run.tag("paper", 1);
  run.add({3});
  lose_spares(run);
  lose_and_recover(run);
  run.add({4, 5});
  const PruneOptions options{.retention = Retention{1, 0, 0, {{"optimizer.pt", 1}}}};
  prune(*run.store, options);
  EXPECT_EQ(run.steps(), "1 2 3:recovery-hold 5");
  EXPECT_EQ(run.restored(1), EditingRun::content(1));
  delete_tag(*run.store, "recovery-hold");
  prune(*run.store, options);
  EXPECT_EQ(run.steps(), "5");
}

TEST(Recovery, TakesTagsFromAMirrorByManifest) {
  EditingRun run;
  run.add({10, 30, 20});
  run.tag("best", 30);
  const auto mirror = std::make_shared<HookedStore>();
  copy_store(*run.store, *mirror);
  run.add({40});
  lose_spares(run);
  lose_and_recover(run, {mirror});
  EXPECT_EQ(run.steps(), "10 20 30:best 40");
}

TEST(Recovery, KeepsTheStepsOfALostPageThatFollowsARewind) {
  EditingRun run;
  run.options.anchor_every = 0;
  run.add({1, 500});
  run.go_back({Step{1}});
  for (std::uint64_t step = 2; step <= 80; ++step) run.add({step});
  const std::string steps = run.steps();
  run.store->remove(run.view().chain().records.pages.at(1).page.key);
  recover_chain(*run.store, {});
  EXPECT_EQ(run.steps(), steps);
}

TEST(Recovery, FindsATaggedStepInALostPage) {
  EditingRun run;
  for (std::uint64_t step = 1; step <= 50; ++step) run.add({step});
  run.tag("early", 7);
  const std::string steps = run.steps();
  run.store->remove(run.store->key_ending(".page"));
  recover_chain(*run.store, {});
  EXPECT_EQ(run.steps(), steps);
}

}  // namespace
}  // namespace pulsepack::test
