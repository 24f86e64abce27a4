// Where anchors go, and what a restore then fetches.
#include <future>

#include "prune/test_run.h"

namespace pulsepack::test {
namespace {

using testing::ElementsAre;

// Each delta takes most of what its step does, and none can be skipped.
class DenseRun : public TestRun {
 public:
  DenseRun() : TestRun(48 * kKiB) { options = {}; }

  void train() {
    Bytes& weights = files.at("weights");
    const Bytes noise = random_bytes(weights.size(), ++steps_);
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] ^= noise[i] & 0x0f;
  }

  void train_steps(std::uint64_t first, std::uint64_t last) {
    for (const std::uint64_t step : numbers(first, last)) {
      train();
      publish(step);
    }
  }

  // The most that a restore fetches, in sizes of its step.
  double worst_fetch() {
    double worst = 0;
    for (const KeptStep& step : history()) {
      const auto reader = connect();
      EXPECT_EQ(rebuild(*reader, {.manifest = step.manifest}).files, published_as(step));
      worst = std::max(worst, static_cast<double>(reader->bytes_read) / static_cast<double>(step.size));
    }
    return worst;
  }

 private:
  std::uint64_t steps_ = 0;
};

TEST(Anchors, ARestoreFetchesAtMostFiveTimesItsStep) {
  DenseRun run;
  run.train_steps(1, 16);
  run.train_steps(100, 100);
  run.inserts = true;
  run.train_steps(17, 28);
  run.inserts = false;
  run.train_steps(27, 36);
  EXPECT_THAT(run.worst_fetch(), testing::AllOf(testing::Gt(3), testing::Le(5)));
  for (const Retention& rules : {Retention{.keep_anchors = 1, .keep_every = 1},
                                 Retention{.keep_steps = 3, .keep_anchors = 1, .keep_every = 2}}) {
    run.prune(rules);
    EXPECT_LE(run.worst_fetch(), 5);
    const auto settled = run.objects();
    run.prune(rules);
    EXPECT_EQ(run.objects(), settled);
  }
}

TEST(Anchors, ASlowUploadIsWaitedForOnceAPathWouldBeTooLarge) {
  DenseRun run;
  run.options.background_anchors = true;
  std::promise<void> gate;
  const auto connection = run.connect();
  connection->before = [open = gate.get_future().share()](std::string_view, const std::string& key) {
    if (key.ends_with(".anchor") && !key.ends_with("step1.anchor")) open.wait();
  };
  // A second run of the same bytes tells at which step the third anchor is due.
  DenseRun twin;
  twin.train_steps(1, 20);
  const std::string due = ".step" + std::to_string(twin.anchors().at(2)) + ".delta";
  connection->after_write = [&](std::string_view, const std::string& key) {
    if (key.ends_with(due)) gate.set_value();
  };
  StepPublisher publisher(connection, run.options, quick_runtime());
  for (const std::uint64_t step : numbers(1, 20)) {
    run.train();
    run.publish(publisher, step);
  }
  publisher.finish();
  EXPECT_EQ(run.anchors(), twin.anchors());
}

TEST(Anchors, InsertedStepsGetThemAtTheStoresInterval) {
  TestRun run;
  run.options.anchor_every = 3;
  run.publish(100);
  run.options = {};
  run.inserts = true;
  run.publish_steps(1, 8);
  run.publish_steps(101, 103);
  EXPECT_THAT(run.anchors(), ElementsAre(1, 4, 7, 100, 103));
}

TEST(Anchors, APublishNeitherWaitsForAMergeNorReadsThePath) {
  TestRun run(kMiB / 4);
  run.offers_base = true;
  run.options = {.background_anchors = true};
  std::promise<void> gate;
  const auto connection = run.connect();
  connection->before = [open = gate.get_future().share()](std::string_view request, const std::string& key) {
    if (request == "get" && key.ends_with(".pack")) open.wait();
  };
  StepPublisher publisher(connection, run.options, quick_runtime());
  Numbers requests;
  for (const std::uint64_t step : numbers(0, 70)) {
    run.publish(publisher, step);
    requests.push_back(connection->requests.exchange(0));
  }
  gate.set_value();
  publisher.finish();
  EXPECT_EQ(requests[60], requests[5]);
  EXPECT_EQ(rebuild(run.store).hops, 2 + 6);
  EXPECT_TRUE(run.is_intact());
}

TEST(Anchors, PruningAsTheRunGoesNeedsNoNewEdge) {
  TestRun run(kMiB / 4);
  run.offers_base = true;
  run.options = {.prune = true, .retention = Retention{.keep_steps = 4}};
  run.options.on_pruned = [](const Pruned& pruned) { EXPECT_EQ(pruned.written.count, 0); };
  run.publish_steps(0, 55);
  EXPECT_EQ(run.steps(), numbers(50, 55));
}

}  // namespace
}  // namespace pulsepack::test
