#include <future>

#include "prune/test_run.h"
#include "pulsepack/copy.h"
#include "pulsepack/rewind.h"
#include "pulsepack/stats.h"
#include "pulsepack/tags.h"
#include "pulsepack/verify.h"

namespace pulsepack::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Pruned prune_over(HookedStore& connection, const Retention& retention) {
  return prune(connection, {.retention = retention}, quick_runtime());
}

TEST(Race, AReaderFinishesOrIsToldPrunedWheneverAPruneLands) {
  for (const std::uint64_t wanted : {3U, 6U}) {
    bool raced = true;
    for (std::uint64_t moment = 0; raced; ++moment) {
      TestRun run;
      run.publish_steps(1, 6);
      const Tree expected = rebuild(run.store, {Step{wanted}}).files;
      const auto reader = run.connect();
      raced = false;
      reader->before = [&](std::string_view, const std::string&) {
        if (reader->requests != moment) return;
        run.prune({.keep_steps = 2});
        raced = true;
      };
      try {
        EXPECT_EQ(rebuild(*reader, {Step{wanted}}).files, expected);
      } catch (const Error& error) {
        EXPECT_EQ(wanted, 3) << error.what();
        EXPECT_EQ(error.error_class(), ErrorClass::pruned) << error.what();
      }
    }
  }
}

TEST(Race, AWriterSucceedsWheneverAPruneLands) {
  bool raced = true;
  for (std::uint64_t moment = 0; raced; ++moment) {
    TestRun run;
    run.add_many_files('a');
    run.publish_steps(1, 4);
    const auto writer = run.connect();
    raced = false;
    writer->before = [&](std::string_view, const std::string&) {
      if (writer->requests != moment) return;
      run.prune({.keep_steps = 1, .files = {{"a*", 1}}});
      raced = true;
    };
    StepPublisher publisher(writer, run.options, run.runtime());
    EXPECT_TRUE(run.publish(publisher, 5).delta_size);
    EXPECT_THAT(run.notices, IsEmpty());
    EXPECT_EQ(rebuild(run.store).files, run.files);
    EXPECT_TRUE(run.is_intact());
  }
}

using RacingVerb = std::function<void(const std::shared_ptr<Store>&, const Runtime&)>;

// Lands `rival` before each request of `verb` in turn.
void expect_no_damage_reported(const std::string& name, const RacingVerb& verb,
                               const std::function<void(TestRun&)>& rival) {
  TestRun start(kKiB);
  start.options.anchor_every = 3;
  start.optimizer_size = 100;
  start.publish_steps(1, 6);
  const Tree contents = start.connect()->contents();
  bool raced = true;
  for (std::uint64_t moment = 0; raced; ++moment) {
    TestRun run(kKiB);
    const auto connection = run.connect();
    connection->set_contents(contents);
    raced = false;
    connection->before_in_turn([&](std::string_view, const std::string&) {
      if (!raced && connection->requests >= moment) {
        raced = true;
        rival(run);
        run.notices.clear();
      }
    });
    try {
      verb(connection, run.runtime());
    } catch (const Error& error) {
      EXPECT_EQ(error.error_class(), ErrorClass::conflict)
          << name << " at " << moment << ": " << error.what();
    }
    EXPECT_THAT(run.notices, testing::Each(testing::Not(testing::ContainsRegex("missing|damaged|repair"))))
        << name << " at " << moment;
  }
}

TEST(Race, NoVerbTakesAnotherWritersCommitForDamage) {
  const std::map<std::string, RacingVerb> verbs = {
      {"verify", [](auto& store,
                    auto& runtime) { EXPECT_TRUE(verify(*store, {.deep = true}, runtime).damage.empty()); }},
      {"verify a step", [](auto& store, auto& runtime) { verify_step(*store, {}, runtime); }},
      {"log", [](auto& store, auto& runtime) { read_history(*store, {}, runtime); }},
      {"usage", [](auto& store, auto& runtime) { store_usage(*store, {}, runtime); }},
      {"compact", [](auto& store, auto& runtime) { compact(*store, {}, runtime); }},
      {"rewind", [](auto& store, auto& runtime) { rewind(*store, Step{5}, {}, runtime); }},
      {"tag", [](auto& store, auto& runtime) { set_tag(*store, "best", {}, {}, runtime); }},
      {"prune", [](auto& store, auto& runtime) { prune(*store, {.retention = Retention{3}}, runtime); }},
      {"copy", [](auto& store, auto& runtime) {
         MemoryStore mirror;
         copy_store(*store, mirror, {}, runtime);
       }}};
  for (const auto& [name, verb] : verbs) {
    expect_no_damage_reported(name, verb, [](TestRun& run) {
      run.prune({.keep_steps = 2, .files = {{"*.pt", 1}}});
    });
    expect_no_damage_reported(name, verb, [](TestRun& run) {
      run.inserts = true;
      run.publish(0);
    });
  }
}

TEST(Race, ACommitGoesOnWhenAPageOfItsChainIsDeleted) {
  TestRun run;
  run.options.anchor_every = 16;
  run.publish_steps(1, 90);
  const auto writer = run.connect();
  // The rewind reads the older page before its upload, and the newer one only to commit.
  writer->once_before("put", ".manifest", [&] { compact(run.store, {}, quick_runtime()); });
  StepPublisher publisher(writer, run.options, quick_runtime());
  run.publish(publisher, 10);
  EXPECT_EQ(rebuild(run.store).files, run.files);
  EXPECT_TRUE(run.is_intact());
}

// Covers PRU-7.
TEST(Race, APruneKeepsItsWorkWhenAStepIsPublishedFirst) {
  TestRun run;
  run.publish_steps(1, 6);
  const auto pruner = run.connect();
  pruner->once_before("swap", "chain", [&] { run.publish(7); });
  prune_over(*pruner, {.keep_steps = 2});
  EXPECT_THAT(run.steps(), ElementsAre(5, 6, 7));
  EXPECT_TRUE(run.is_tidy());
}

TEST(Race, APrunePlansAgainAfterARewindOrACompaction) {
  TestRun run;
  run.publish_steps(0, 6);
  const auto pruner = run.connect();
  pruner->once_before("swap", "chain", [&] { run.publish(3); });
  prune_over(*pruner, {.keep_steps = 3});
  EXPECT_THAT(run.steps(), ElementsAre(1, 2, 3, 4, 5, 6, 3));

  TestRun merged;
  merged.publish_steps(0, 3);
  const auto second = merged.connect();
  second->once_before("swap", "chain", [&] {
    merged.publish(4);
    ASSERT_EQ(compact(merged.store).size(), 1);
  });
  prune_over(*second, {.keep_steps = 2});
  EXPECT_THAT(merged.steps(), ElementsAre(3, 4));
  EXPECT_TRUE(run.is_tidy());
  EXPECT_TRUE(merged.is_tidy());
}

TEST(Race, ACompactionGivesUpADeltaWhoseBaseWasPruned) {
  TestRun run;
  run.publish_steps(0, 4);
  const auto compactor = run.connect();
  compactor->once_before("swap", "chain", [&] { run.prune({.keep_steps = 2}); });
  EXPECT_THAT(compact(*compactor), IsEmpty());
  EXPECT_TRUE(run.is_tidy());
}

// Covers PRU-11.
TEST(Race, ASweepNeverBreaksAnUpload) {
  TestRun run;
  run.publish_steps(1, 2);
  const auto writer = run.connect();
  StepPublisher publisher(writer, run.options, quick_runtime());
  writer->once_before("swap", "chain",
                      [&] { EXPECT_EQ(run.sweep(Sweep::old_orphans).recent_orphans.count, 3); });
  run.publish(publisher, 3);
  writer->once_before("swap", "chain", [&] { EXPECT_EQ(run.sweep().orphans.count, 3); });
  EXPECT_ERROR(conflict, "sweep", run.publish(publisher, 4));
  EXPECT_THAT(run.steps(), ElementsAre(1, 2, 3));

  // Here the upload is listed as orphans, and then commits just before the floor does.
  std::promise<void> listed;
  std::future<Pruned> sweeping;
  std::promise<void> published;
  const auto sweeper = run.connect();
  sweeper->once_before("swap", "chain", [&] {
    listed.set_value();
    published.get_future().wait();
  });
  writer->once_before("swap", "chain", [&] {
    sweeping = std::async(std::launch::async, [&] { return prune(*sweeper, {.sweep = Sweep::all_orphans}); });
    listed.get_future().wait();
  });
  run.publish(publisher, 4);
  published.set_value();
  EXPECT_EQ(sweeping.get().orphans.count, 0);
  EXPECT_TRUE(run.is_tidy());
}

// Holds back the background anchor of one step until it is released.
class SlowAnchor {
 public:
  SlowAnchor(TestRun& run, const std::string& suffix) {
    const auto connection = run.connect();
    connection->before = [suffix, gate = gate_.get_future().share()](std::string_view,
                                                                     const std::string& key) {
      if (key.ends_with(suffix)) gate.wait();
    };
    PublisherOptions options = run.options;
    options.background_anchors = true;
    publisher_.emplace(connection, options, quick_runtime());
  }

  StepPublisher& publisher() { return *publisher_; }
  void release() {
    gate_.set_value();
    publisher_->finish();
  }

 private:
  std::optional<StepPublisher> publisher_;
  std::promise<void> gate_;  // last, so that a failed test opens it
};

TEST(Race, AnAnchorThatLandsAfterALaterOneStrandsNoStep) {
  for (const bool lands_first : {true, false}) {
    TestRun run;
    run.options.anchor_every = 10;
    SlowAnchor slow(run, "step10.anchor");
    for (const std::uint64_t step : numbers(0, 19)) run.publish(slow.publisher(), step);
    run.publish_steps(20, 22);
    if (lands_first) slow.release();
    run.prune({.keep_steps = 5});
    if (!lands_first) slow.release();
    EXPECT_EQ(run.steps(), numbers(18, 22));
    EXPECT_TRUE(run.is_tidy());
  }
}

TEST(Race, PruningAsTheRunGoesWaitsForABackgroundAnchor) {
  TestRun run;
  run.optimizer_size = 64 * kKiB;
  run.options = {.anchor_every = 5,
                 .prune = true,
                 .retention = Retention{.keep_steps = 2, .keep_anchors = 1, .files = {{"optimizer.pt", 1}}}};
  SlowAnchor slow(run, "step5.anchor");
  for (const std::uint64_t step : numbers(0, 8)) run.publish(slow.publisher(), step);
  slow.release();
  EXPECT_THAT(run.anchors(), ElementsAre(5));
  EXPECT_LT(run.stored_size(), 2 * run.optimizer_size);
  EXPECT_TRUE(run.is_tidy());
}

TEST(Race, ASlowAnchorPutsOffTheNextAndKeepsThePathFromIt) {
  TestRun run;
  run.options = {.anchor_every = 2, .prune = true, .retention = Retention{.keep_steps = 2}};
  SlowAnchor slow(run, "step2.anchor");
  for (const std::uint64_t step : numbers(0, 7)) run.publish(slow.publisher(), step);
  slow.release();
  EXPECT_EQ(run.steps(), numbers(2, 7));
  EXPECT_THAT(run.anchors(), ElementsAre(2));
  for (const std::uint64_t step : numbers(8, 9)) {
    run.publish(slow.publisher(), step);
    slow.publisher().finish();
  }
  EXPECT_EQ(run.steps(), numbers(8, 9));
  EXPECT_THAT(run.anchors(), ElementsAre(8));
  EXPECT_TRUE(run.is_tidy());
}

}  // namespace
}  // namespace pulsepack::test
