// Restoring: damage, detours, parts of a step, and local bytes that save a download.
#include "checkpoint/local_checkpoint.h"
#include "pipeline/edge_writer.h"
#include "pipeline/encode_blocks.h"
#include "pipeline/replay.h"
#include "pipeline/step_contents.h"
#include "repository/planner.h"
#include "runs/fixture.h"

namespace pulsepack::test {
namespace {

std::size_t entries_in(const fs::path& folder) {
  return std::distance(fs::directory_iterator(folder), fs::directory_iterator());
}

// Covers ERR-1.
TEST(Reader, AnyDamageIsNamedAndLeavesNoOutput) {
  TestRun run;
  for (unsigned step = 1; step <= 2; ++step) run.publish(step, small_checkpoint(step, 100));
  const TempDir outputs;
  for (const std::string& key : run.store->keys()) {
    const Bytes good = run.store->find(key)->bytes;
    // Only the head's manifest is needed.
    if (key.ends_with("step1.manifest")) continue;
    for (std::size_t i = 0; i < good.size(); i += 1 + i / 16) {
      Bytes flipped = good;
      flipped[i] ^= 1 << (i % 8);
      for (const ByteView bad : {ByteView(flipped), ByteView(good).first(i)}) {
        run.store->put(key, bad);
        EXPECT_ERROR(corrupt, key, restore(*run.store, outputs / "out")) << key << " at " << i;
      }
    }
    run.store->remove(key);
    EXPECT_TRUE(throws(key == kChainKey ? ErrorClass::not_found : ErrorClass::missing, key,
                       [&] { restore(*run.store, outputs / "out"); }));
    run.store->put(key, good);
  }
  EXPECT_EQ(entries_in(outputs.path()), 0);
}

TEST(Reader, GoesAroundABadAnchorAndSaysSo) {
  TestRun run;
  run.options.anchor_every = 2;
  for (unsigned step = 1; step <= 4; ++step) run.publish(step, small_checkpoint(step));
  for (const std::string& key : run.store->keys("anchors/")) {
    if (key.ends_with("step3.pack")) run.store->remove(key);
  }
  EXPECT_EQ(run.restored(), small_checkpoint(4));
  EXPECT_THAT(run.notices, testing::ElementsAre(testing::HasSubstr("taking another path")));
}

TEST(Reader, RefusesAnOccupiedDirectoryAndFillsAnEmptyOne) {
  TestRun run;
  run.publish(1, small_checkpoint(1));
  const fs::path mine = run.save({{"notes.txt", {'x'}}});
  EXPECT_ERROR(usage, "not empty", restore(*run.store, mine));
  EXPECT_ERROR(usage, "not a directory", restore(*run.store, mine / "notes.txt"));
  fs::remove(mine / "notes.txt");
  fs::create_directory_symlink(mine, run.folder / "link");
  restore(*run.store, run.folder / "link" / "");
  EXPECT_EQ(read_tree(mine), small_checkpoint(1));
}

TEST(Reader, TensorsAndExcludeFetchOnlyTheirRuns) {
  TestRun run;
  const Tree tree = small_checkpoint(1, 3'000'000);
  run.publish(1, tree);
  const Tree frozen = run.restored(1, {.tensors = {"froz*"}});
  EXPECT_LT(run.store->pack_bytes_read, 2 * kMiB);
  ASSERT_EQ(frozen.size(), 1);
  EXPECT_EQ(frozen.at("b.safetensors"), tree.at("b.safetensors"));
  Tree rest = tree;
  rest.erase("a.safetensors");
  EXPECT_EQ(run.restored(1, {.exclude = {"a.*"}}), rest);
  EXPECT_ERROR(not_found, "'nothing'", run.restored(1, {.tensors = {"w", "nothing"}}));
}

TEST(Reader, BaseThatMatchesAnOldStepSavesTheAnchor) {
  TestRun run;
  run.options.anchor_every = 3;
  for (unsigned step = 0; step <= 7; ++step) run.publish(step, small_checkpoint(step, 100'000));
  for (const unsigned old_step : {0, 4}) {
    run.store->pack_bytes_read = 0;
    EXPECT_EQ(run.restored(7, {.base = run.save(small_checkpoint(old_step, 100'000))}),
              small_checkpoint(7, 100'000));
    EXPECT_LT(run.store->pack_bytes_read, 50'000);
  }
  EXPECT_EQ(run.restored(7, {.base = run.save(small_checkpoint(3, 100'000, 1))}),
            small_checkpoint(7, 100'000));
}

TEST(Reader, ResumesWhatAnInterruptedRestoreWrote) {
  TestRun run;
  const Tree tree = small_checkpoint(1, 4'000'000);
  run.publish(1, tree);
  std::stop_source stop;
  const Runtime stopping{.threads = 1,
                         .on_progress =
                             [&](const Progress& progress) {
                               if (progress.done_bytes > 5 * kMiB) stop.request_stop();
                             },
                         .stop = stop.get_token()};
  const TempDir outputs;
  EXPECT_ERROR(cancelled, "", restore(*run.store, outputs / "out", {}, stopping));
  EXPECT_FALSE(fs::exists(outputs / "out"));
  run.store->pack_bytes_read = 0;
  restore(*run.store, outputs / "out");
  EXPECT_LT(run.store->pack_bytes_read, 4 * kMiB);
  EXPECT_EQ(read_tree(outputs / "out"), tree);
  EXPECT_EQ(entries_in(outputs.path()), 1);
}

// Two writers that take turns, as the machines of a sharded trainer do, with a pack for every other block.
Hop write_interleaved(Attempt& attempt, Checkpoint& target, Checkpoint* base, Workers& workers) {
  const Layout& layout = target.layout();
  const ObjectKind kind = base != nullptr ? ObjectKind::delta : ObjectKind::anchor;
  std::array writers{EdgeWriter(attempt, kind, Step{0}, {1, 300}),
                     EdgeWriter(attempt, kind, Step{0}, {1, 300})};
  Edge edge{.block_count = layout.block_count()};
  if (base != nullptr)
    edge = {
        {}, Digest{}, layout.block_count(), layout.block_count(), identity_spans(layout, all_items(layout))};
  encode_blocks(
      {{layout, all_items(layout)}, target, edge.spans, base}, {}, workers,
      [&](const CodedBlock& coded, ByteView payload) { writers[coded.block % 2].add(coded, payload); });
  for (EdgeWriter& writer : writers) {
    for (const Pack& pack : writer.finish_packs()) edge.packs.push_back(pack);
  }
  EXPECT_GT(edge.packs.size(), 2);
  return {writers[0].write_root(edge, 0).root, edge.target, edge.base};
}

TEST(Reader, ReplaysManyPacksWithinAnyBudget) {
  TestRun run;
  Workers workers(run.runtime);
  Attempt attempt(Repository(*run.store), 0, run.runtime);
  std::vector<TestTensor> tensors;
  for (int i = 0; i < 40; ++i)
    tensors.push_back({fmt::format("t{}", i), "F16", {500}, random_bytes(1000, i)});
  std::vector<Hop> path;
  std::unique_ptr<LocalCheckpoint> last;
  for (std::size_t step = 0; step < 12; ++step) {
    for (TestTensor& tensor : tensors) std::ranges::copy(random_bytes(30, step), &tensor.data[30 * step]);
    auto next = std::make_unique<LocalCheckpoint>(run.save({{"m.safetensors", safetensors_file(tensors)}}));
    path.push_back(write_interleaved(attempt, *next, last.get(), workers));
    last = std::move(next);
  }
  const Layout& layout = last->layout();
  const ItemSet items = all_items(layout);
  run.store->connections = 4;
  for (const FetchBudget budget :
       {FetchBudget{}, FetchBudget{0, 0}, FetchBudget{3000, 1}, FetchBudget{kMiB, 2000}}) {
    Replay replay(Repository(*run.store),
                  {.path = path,
                   .layout = &layout,
                   .spans = identity_spans(layout, items),
                   .block_count = layout.block_count(),
                   .budget = budget},
                  run.runtime);
    EXPECT_EQ(run_pass({layout, items}, replay, workers, {}).item_digests(layout),
              run_pass({layout, items}, *last, workers, {}).item_digests(layout));
  }
}

}  // namespace
}  // namespace pulsepack::test
