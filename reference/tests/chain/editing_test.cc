#include "pulsepack/compact.h"
#include "runs/editing_run.h"

namespace pulsepack::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

TEST(Editing, AReplacedStepAloneIsAbandonedAndPassesOnItsTags) {
  EditingRun run;
  run.add({1, 2, 3});
  run.tag("best", 2);
  run.tag("last", 3);
  const Digest old = run.view().select({Step{2}}).manifest.sha256;
  run.replace(2, 1);
  EXPECT_EQ(run.steps(), "1 (2) 2:best 3:last");
  EXPECT_THAT(run.notices, Contains(HasSubstr("[restore_abandoned " + old.hex())));
  run.replace(3, 1);
  run.replace(1, 1);
  EXPECT_EQ(run.steps(), "(1) (2) 1 2:best (3) 3:last");
  for (const std::uint64_t step : {1, 2, 3}) EXPECT_EQ(run.restored(step), EditingRun::content(step, 1));
  EXPECT_EQ(run.restored(std::nullopt, {.step = {.manifest = old}}), EditingRun::content(2));
}

TEST(Editing, TheSameBytesReplaceAStepOnlyToSettleADoubt) {
  EditingRun run;
  run.replace(1, 0, {.saved_at = 5, .in_doubt = true});
  run.add({2});
  EXPECT_TRUE(run.replace(1, 0, {.saved_at = 6, .in_doubt = true}).was_there);
  run.replace(1, 0, {.saved_at = 7});
  EXPECT_EQ(run.steps(), "(1) 1 2");
  const ChainView view = run.view();
  EXPECT_EQ(fetch_manifest(Repository(*run.store), view.identity().run, view.select({Step{1}})).save,
            SaveNote{.saved_at = 7});
}

TEST(Editing, ARewindKeepsItsTagAndCanBeUndone) {
  EditingRun run;
  run.add({1, 2, 3, 4});
  run.tag("best", 2);
  const Digest head = run.view().head().manifest.sha256;
  run.go_back({.tag = "best"});
  EXPECT_EQ(run.steps(), "1 (2) (3) (4) 2:best");
  EXPECT_THAT(run.notices, Contains(testing::AllOf(HasSubstr("3 to 4"), HasSubstr(head.hex()))));
  run.add({5});
  run.go_back({.manifest = head});
  EXPECT_EQ(run.steps(), "1 2:best 3 (4) (2) (5) 4");
  EXPECT_EQ(run.restored(), EditingRun::content(4));
}

TEST(Editing, AnInsertFailsNoCommitThatItOvertakes) {
  for (const char* moment : {"step30.manifest", "step30.anchor"}) {
    EditingRun run;
    run.options.anchor_every = 2;
    run.add({10, 20});
    run.store->once_before("put", moment, [&] { run.add({5}); });
    run.add({30});
    EXPECT_EQ(run.steps(), "5 10 20 30");
    EXPECT_TRUE(run.view().head().has_anchor());
    EXPECT_EQ(run.restored(), EditingRun::content(30));
  }
}

TEST(Editing, AnInsertSurvivesANewHeadButNotARival) {
  EditingRun run;
  run.add({10, 20});
  run.store->once_before("put", "step15.manifest", [&] { run.add({30}); });
  run.add({15});
  run.store->once_before("put", "step17.manifest", [&] { run.replace(17, 1); });
  EXPECT_ERROR(conflict, "published step 17", run.add({17}));
  run.store->once_before("put", "step25.manifest", [&] { run.replace(20, 1); });
  EXPECT_ERROR(conflict, "changed step 20", run.add({25}));
  EXPECT_EQ(run.steps(), "10 15 17 (20) 20 30");
}

TEST(Editing, MergedDeltasOutliveAnInsert) {
  EditingRun run;
  run.options.anchor_every = 0;
  const auto add = [&](std::uint64_t step) {
    run.publish(step, small_checkpoint(step % 2, 400), {.insert = true});
  };
  for (std::uint64_t step = 1; step <= 34; ++step) add(2 * step + step % 2);
  const std::size_t at_first = compact(*run.store).size();
  EXPECT_GE(at_first, 8);
  add(5);
  EXPECT_LE(compact(*run.store).size(), 2);
  for (std::uint64_t step = 71; step < 87; ++step) add(step);
  EXPECT_GE(compact(*run.store).size(), 3) << "later steps still get theirs";
}

TEST(Editing, ATagSaysWhichStepItHasLeft) {
  EditingRun run;
  run.add({1, 2});
  EXPECT_FALSE(set_tag(*run.store, "best", {Step{1}}).previous);
  EXPECT_FALSE(set_tag(*run.store, "best", {Step{1}}).previous);
  EXPECT_EQ(set_tag(*run.store, "best", {}).previous.value().step, Step{1});
}

void deny(HookedStore& store, std::string_view denied) {
  store.before = [denied](std::string_view request, const std::string& key) {
    if (request == denied) throw Error(ErrorClass::denied, "forbidden", key);
  };
}

TEST(LostChain, NoRunStartsAmongTheStepsOfAnother) {
  for (const bool may_delete : {true, false}) {
    EditingRun run;
    if (!may_delete) deny(*run.store, "remove");
    for (const std::uint64_t step : {1, 2}) {
      run.add({step});
      const Tree intact = run.store->contents();
      run.store->behind().remove(kChainKey);
      EXPECT_ERROR(missing, "[recover_chain]", run.add({3}));
      EXPECT_ERROR(missing, "[recover_chain]", run.publish(1, EditingRun::content(1, 1)));
      EXPECT_EQ(run.store->keys().size(), intact.size() - 1);
      run.store->set_contents(intact);
    }
  }
}

TEST(LostChain, AFirstPublishThatWasStoppedAnywhereIsNoLostChain) {
  for (std::uint64_t moment = 0;; ++moment) {
    EditingRun run;
    run.store->outage = {moment, true, true};
    try {
      run.add({1});
    } catch (const Error& error) {
      EXPECT_EQ(error.error_class(), ErrorClass::unavailable);
    }
    if (!run.store->had_outage()) break;
    run.store->outage = {};
    run.add({2});
    EXPECT_EQ(run.restored(), EditingRun::content(2));
  }
}

TEST(LostChain, AWriterNeedsNoListingAndAnAppendAsksForNone) {
  EditingRun run;
  deny(*run.store, "list");
  run.add({1, 3, 2});
  run.tag("best", 2);
  std::vector<std::string> asked;
  run.store->before_in_turn([&](std::string_view request, const std::string& key) {
    if (request == "list" || key.starts_with("pages/")) asked.push_back(key);
  });
  run.add({4});
  EXPECT_THAT(asked, testing::IsEmpty());
  EXPECT_EQ(run.steps(), "1 2:best 3 4");
}

}  // namespace
}  // namespace pulsepack::test
