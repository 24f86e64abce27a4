#include "pulsepack/stats.h"

#include "pulsepack/publish.h"
#include "stats/heat_map.h"
#include "support/helpers.h"
#include "support/hooked_store.h"
#include "support/safetensors_builder.h"

namespace pulsepack {
namespace {

using testing::ElementsAre;

// Step n changes element n, and no other.
std::shared_ptr<test::HookedStore> publish_counting_run(std::size_t steps) {
  const test::TempDir folder;
  auto store = std::make_shared<test::HookedStore>();
  Publisher publisher(store, {.anchor_every = 0});
  Bytes weights = test::random_bytes(100'000, 1);
  for (std::size_t step = 0; step <= steps; ++step) {
    weights[2 * step] ^= 1;
    test::write_bytes(folder / "model.safetensors",
                      test::safetensors_file({{"w", "BF16", {50'000}, weights}}));
    publisher.publish(folder.path(), {.step = Step{step}});
  }
  return store;
}

std::vector<ListedObject> objects_under(Store& store, const std::string& prefix) {
  std::vector<ListedObject> objects;
  store.list(prefix, [&](const ListedObject& object) { objects.push_back(object); });
  return objects;
}

TEST(StoreStats, ReadsEachObjectOnceHoweverLongTheRun) {
  const auto store = publish_counting_run(130);
  std::uint64_t stored = 0;
  for (const ListedObject& object : objects_under(*store, "")) stored += object.size;
  store->pack_bytes_read = 0;
  const Stats stats = store_stats(*store);
  EXPECT_GT(store->pack_bytes_read, 100'000);
  EXPECT_LE(store->pack_bytes_read, stored);

  ASSERT_EQ(stats.windows.size(), 6);
  for (const WindowStats& window : stats.windows) EXPECT_EQ(window.count.changed, 130 / window.k * window.k);
  EXPECT_LE(stats.estimates->sampled_steps, 16);
  ASSERT_EQ(stats.heat_map.columns.size(), 100);
  EXPECT_EQ(stats.heat_map.columns.back(), Step{130});
  ChangeCount in_cells;
  for (const ChangeCount& cell : stats.heat_map.layers.at(0).cells) in_cells += cell;
  EXPECT_EQ(in_cells.changed, 130);
}

TEST(StoreStats, ReportsNothingFromADamagedStep) {
  const auto store = publish_counting_run(3);
  const std::string key = objects_under(*store, "deltas/").back().key;
  Bytes damaged = store->find(key)->bytes;
  damaged.back() ^= 1;
  store->put(key, damaged);
  EXPECT_ERROR(corrupt, key, store_stats(*store));
}

TEST(StoreStats, RefusesBadOptionsInItsOwnWords) {
  const auto store = publish_counting_run(1);
  EXPECT_ERROR(usage, "the learning rate must", store_stats(*store, {.assumptions = {.learning_rate = 0}}));
  EXPECT_ERROR(usage, "windows", store_stats(*store, {.windows = {0}}));
  EXPECT_ERROR(usage, "reversed", store_stats(*store, {.from = Step{1}, .to = Step{0}}));
  EXPECT_ERROR(not_found, "[list_steps]", store_stats(*store, {.from = Step{2}}));
}

TEST(StoreUsage, SortsFilesByWhatTheirNamesSay) {
  const std::map<std::string, std::string> kinds = {
      {"model-optimized.safetensors", "weights"}, {"optimum/model.onnx", "weights"},
      {"flax_model.msgpack", "weights"},          {"optimizer.safetensors", "optimizer state"},
      {"Optim/rank_0.pt", "optimizer state"},     {"__0_0.distcp", "DCP shards"},
      {"optimizer_config.json", "other files"},   {"rng_state.pth", "other files"}};
  for (const auto& [path, kind] : kinds) {
    const test::TempDir folder;
    test::write_bytes(folder / path, test::random_bytes(100'000, 1));
    if (kind == "DCP shards") test::write_text(folder / ".metadata", "");
    const auto store = std::make_shared<test::HookedStore>();
    Publisher(store, {.input = {.opaque = {"*"}}}).publish(folder.path(), {.step = Step{1}});
    const Usage::Part part = store_usage(*store).parts.at(0);
    EXPECT_EQ(part.kind, kind) << path;
    EXPECT_EQ(part.raw_size, 100'000) << path;
    EXPECT_GE(part.stored_size, 100'000) << path;
  }
}

TEST(PairStats, BlamesOptimizerStateByTheSameNames) {
  for (const auto& [path, cause] :
       {std::pair("model-optimized.dat", "opaque_files"), {"optimizer.dat", "optimizer_state"}}) {
    const test::TempDir folder;
    test::write_bytes(folder / "old" / path, test::random_bytes(10'000, 1));
    test::write_bytes(folder / "new" / path, test::random_bytes(10'000, 2));
    EXPECT_EQ(pair_stats(folder / "old", folder / "new").warnings.at(0).cause, cause);
  }
}

TEST(HeatMap, GroupsAndOrdersLayers) {
  std::vector<std::string_view> layers;
  for (const char* name :
       {"m.layers.10.mlp.experts.3.w", "m.layers.9.w", "lm_head.weight", "m.fc1.bias", "7.w", "w"})
    layers.push_back(layer_of(name));
  std::ranges::sort(layers, natural_less);
  EXPECT_THAT(layers, ElementsAre("7", "lm_head", "m.fc1", "m.layers.9", "m.layers.10", "w"));
}

}  // namespace
}  // namespace pulsepack
