// The costs that must not follow the length of a run, counted in requests and bytes.
#include <fmt/core.h>

#include "prune/test_run.h"
#include "repository/planner.h"

namespace pulsepack::test {
namespace {

TEST(Scale, RestoringTheLastOfTwentyTrainerCheckpointsReadsAboutOne) {
  TestRun run(kMiB / 2);
  run.optimizer_size = 2 * kMiB - 1000;
  run.options.anchor_every = 50;
  // Small changes lie on both sides of the optimizer's blocks.
  run.files["adapter"] = random_bytes(4 * kKiB, 1);
  for (const std::uint64_t step : numbers(1, 20)) {
    ++run.files["adapter"][step];
    run.publish(step);
  }
  const auto reader = run.connect();
  EXPECT_EQ(rebuild(*reader).files, run.files);
  // Besides the checkpoint, the anchor's two runs that hold both old optimizer state and other files.
  EXPECT_LT(reader->bytes_read, (kMiB / 2 + 2 * kMiB) + 2 * kMiB + 64 * kKiB);
  EXPECT_TRUE(run.is_intact());
}

// Repeats the head's record, which has to be an anchor. Only the chain is real: the manifests are not theirs.
void pad_chain(Store& store, Serial last) {
  const Runtime runtime = quick_runtime();
  ChainWriter writer(Repository(store), {}, runtime);
  const ChainView view = writer.load();
  Attempt attempt(Repository(store), view.chain().generation, runtime);
  writer.commit(view, attempt, [&](const ChainView*, ChainEdit& edit) {
    for (StepRecord record = view.head(); record.serial < last;) {
      record.step = Step{++record.serial};
      edit.appended.push_back(record);
    }
  });
}

struct Costs {
  std::uint64_t requests = 0;
  std::uint64_t bytes = 0;
  std::uint64_t largest_chain = 0;
};

// Of publishing 64 steps, and of a reader that gets each of them.
Costs costs_after(Serial steps) {
  TestRun run(kKiB);
  run.options.anchor_every = 8;
  run.publish(1);
  pad_chain(run.store, steps);
  // The padding has no manifests, so the first step after it needs one of its own to build on.
  run.store.remove(run.key_ending(".manifest"));
  run.publish(steps + 1);
  const auto connection = run.connect();
  StepPublisher publisher(connection, run.options, quick_runtime());
  Costs costs;
  for (const std::uint64_t step : numbers(steps + 2, steps + 65)) {
    run.publish(publisher, step);
    EXPECT_EQ(rebuild(*connection).files, run.files);
    costs.largest_chain = std::max(costs.largest_chain, run.store.size_of("chain").value());
  }
  costs.requests = connection->requests;
  costs.bytes = connection->bytes_read + connection->bytes_written;
  return costs;
}

TEST(Scale, AHundredThousandStepsCostAboutWhatAHundredDo) {
  const Costs early = costs_after(100);
  const Costs late = costs_after(100'000);
  EXPECT_LE(late.largest_chain, 64 * kKiB);
  EXPECT_LE(late.requests, early.requests + 2);
  EXPECT_LE(late.bytes, early.bytes * 2);
}

// The requests that `work` makes of a store with so many steps.
double requests_for(std::uint64_t steps, const std::function<void(Store&)>& work) {
  TestRun run(kKiB);
  run.options.anchor_every = 50;
  run.offers_base = true;
  run.publish_steps(1, steps);
  const auto connection = run.connect();
  work(*connection);
  return static_cast<double>(connection->requests);
}

TEST(Scale, ThinningTakesRequestsInProportionToTheSteps) {
  const auto thin = [](Store& store) {
    prune(store, {.retention = Retention{.keep_every = 10}}, quick_runtime());
  };
  EXPECT_LT(requests_for(800, thin), 5 * requests_for(200, thin));
}

TEST(Scale, CompactingCommitsManyMergedDeltasAtOnce) {
  TestRun run;
  run.publish_steps(1, 65);
  const auto connection = run.connect();
  unsigned commits = 0;
  connection->before_in_turn(
      [&](std::string_view request, const std::string&) { commits += request == "swap"; });
  EXPECT_GT(compact(*connection, {}, quick_runtime()).size(), 20);
  EXPECT_EQ(commits, 1);
  EXPECT_TRUE(run.is_tidy());
}

// Prints the mean cost of `action` over these steps.
void print_cost(std::string_view name, HookedStore& connection, const Numbers& steps,
                const std::function<void(std::uint64_t)>& action) {
  connection.requests = connection.bytes_read = connection.bytes_written = 0;
  const std::clock_t start = std::clock();
  for (const std::uint64_t step : steps) action(step);
  const auto mean = [&](auto total) {
    return static_cast<double>(total) / static_cast<double>(steps.size());
  };
  fmt::print("{} near step {}: {:.2f} requests, {:.0f} bytes, {:.3f} ms of CPU\n", name, steps.back(),
             mean(connection.requests.load()), mean(connection.bytes_read + connection.bytes_written),
             mean(std::clock() - start) * 1000 / CLOCKS_PER_SEC);
}

// The same with every step really published, which takes a minute: run it with
// --gtest_also_run_disabled_tests.
TEST(Scale, DISABLED_AHundredThousandRealSteps) {
  TestRun run(kKiB);
  run.options.anchor_every = 50;
  run.offers_base = true;
  const auto connection = run.connect();
  StepPublisher publisher(connection, run.options, quick_runtime());
  std::uint64_t largest_chain = 0;
  const auto publish = [&](std::uint64_t step) {
    run.publish(publisher, step);
    largest_chain = std::max(largest_chain, run.store.size_of("chain").value());
  };
  std::uint64_t next = 1;
  for (const std::uint64_t last : {150U, 100'000U}) {
    while (next <= last - 100) publish(next++);
    print_cost("publish", *connection, numbers(next, last), publish);
    print_cost("poll", *connection, numbers(next, last), [&](std::uint64_t) {
      EXPECT_TRUE(plan_path(ChainView::load(Repository(*connection), std::nullopt), {last, last - 1}));
    });
    next = last + 1;
  }
  fmt::print("largest chain: {} bytes\n", largest_chain);
  EXPECT_LE(largest_chain, 64 * kKiB);
  EXPECT_EQ(rebuild(*connection).files, run.files);
  EXPECT_EQ(rebuild(*connection, {Step{54'321}}).hops, 21);
}

}  // namespace
}  // namespace pulsepack::test
