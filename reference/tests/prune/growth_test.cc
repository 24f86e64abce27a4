// What inserts, `compact` and `prune` ask of a store, counted. The weights are simulated.
#include "chain/path_search.h"
#include "prune/test_run.h"
#include "repository/reachable.h"

namespace pulsepack::test {
namespace {

std::uint64_t requests_with(std::uint64_t steps, const std::function<void(Store&)>& work) {
  TestRun run(4 * kKiB);
  run.optimizer_size = 16;
  run.offers_base = true;
  run.publish_steps(1, steps);
  const auto connection = run.connect();
  work(*connection);
  return connection->requests;
}

TEST(Growth, CompactingTakesAFewRequestsAStep) {
  const auto work = [](Store& store) { EXPECT_FALSE(compact(store, {}, quick_runtime()).empty()); };
  EXPECT_LT(requests_with(300, work), 6 * 300);
}

TEST(Growth, BridgingAndTrimmingTakeAFewRequestsAStep) {
  const auto pruned_by = [](const Retention& retention) {
    return requests_with(300, [&](Store& store) { prune(store, {.retention = retention}, quick_runtime()); });
  };
  EXPECT_LT(pruned_by({.keep_every = 3}), 10 * 300);
  EXPECT_LT(pruned_by({.files = {{"optimizer.pt", 2, 5}}}), 12 * 300);
}

TEST(Growth, EdgesThatAreTrimmedSideBySideGiveWhatADryRunSays) {
  TestRun run;
  run.optimizer_size = kKiB;
  run.options.anchor_every = 7;
  run.publish_steps(1, 40);
  const auto connection = run.connect();
  connection->connections = 8;
  PruneOptions options{.retention = Retention{.files = {{"optimizer.pt", 2, 9}}}};
  options.dry_run = true;
  const Pruned planned = prune(*connection, options, quick_runtime());
  options.dry_run = false;
  const Pruned done = prune(*connection, options, quick_runtime());
  EXPECT_EQ(done.trimmed_steps.size(), 34);
  EXPECT_EQ(done.deleted.size, planned.deleted.size);
  EXPECT_EQ(done.written.count, planned.written.count);
  EXPECT_TRUE(run.is_tidy());
}

TEST(Growth, SearchesThatShareWhatTheyFoundGiveTheCheapestPaths) {
  TestRun run;
  run.options.anchor_every = 45;
  run.offers_base = true;
  run.publish_steps(1, 100);
  compact(run.store, {}, quick_runtime());
  const ChainView view = ChainView::load(Repository(run.store), std::nullopt);
  const Runtime runtime = quick_runtime();
  PendingEdges pending;
  PathSearch paths(view, runtime, &pending);
  const auto cost = [](const Path& path) { return path.total_size() + kKiB * path.hops.size(); };
  for (Serial i = 0; i < 100; ++i) {
    const Serial serial = i * 37 % 100 + 1;
    EXPECT_EQ(cost(paths.plan({serial})), cost(plan_path(view, {serial}).value())) << serial;
  }
  pending[99].push_back({kNoBase, {"anchors/new"}, 1});
  EXPECT_EQ(paths.plan({99}).hops.size(), 1);
}

TEST(Growth, InsertsLeaveAsFewChainPagesAsStepsInOrderDo) {
  TestRun run(kKiB);
  run.options.anchor_every = 1;
  run.offers_base = true;
  StepPublisher publisher(run.connect(), run.options, quick_runtime());
  // Enough for a page of pages.
  for (const std::uint64_t step : numbers(101, 700)) run.publish(publisher, step);
  run.inserts = true;
  for (const std::uint64_t step : numbers(1, 40)) run.publish(publisher, step);
  const ChainView view = ChainView::load(Repository(run.store), std::nullopt);
  EXPECT_EQ(view.all_records().size(), 640);
  const std::size_t named = objects_of_pages(view).size();
  EXPECT_LE(named, 640 / 32 + 3);
  EXPECT_EQ(std::ranges::count_if(run.objects(),
                                  [](const auto& object) { return object.first.ends_with(".page"); }),
            named);
}

TEST(Growth, AWriterThatMayNotDeleteStillInserts) {
  TestRun run(kKiB);
  run.offers_base = true;
  run.publish_steps(2, 90);
  const auto connection = run.connect();
  connection->before = [](std::string_view request, const std::string& key) {
    if (request == "remove" && key.ends_with(".page")) throw Error(ErrorClass::denied, "no");
  };
  StepPublisher publisher(connection, run.options, quick_runtime());
  run.inserts = true;
  run.publish(publisher, 1);
  EXPECT_EQ(run.steps(), numbers(1, 90));
}

}  // namespace
}  // namespace pulsepack::test
