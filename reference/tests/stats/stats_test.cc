#include "pulsepack/stats.h"

#include "pulsepack/publish.h"
#include "stats/heat_map.h"
#include "support/helpers.h"
#include "support/hooked_store.h"
#include "support/safetensors_builder.h"

namespace pulsepack {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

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

TEST(HeatMap, GroupsAndOrdersLayers) {
  std::vector<std::string_view> layers;
  for (const char* name :
       {"m.layers.10.mlp.experts.3.w", "m.layers.9.w", "lm_head.weight", "m.fc1.bias", "7.w", "w"})
    layers.push_back(layer_of(name));
  std::ranges::sort(layers, natural_less);
  EXPECT_THAT(layers, ElementsAre("7", "lm_head", "m.fc1", "m.layers.9", "m.layers.10", "w"));
}

TEST(StatsReport, StaysSmallForALongRunOfALargeModel) {
  constexpr std::uint64_t kSteps = 100'000;
  Stats stats{.last_step = Step{kSteps}};
  for (std::uint64_t i = 1; i <= kSteps; ++i) {
    const ChangeCount count{1000, i == 54'321 ? 900 : i * i % 31, 20};
    stats.steps.push_back({.step = Step{i}, .base = Step{i - 1}, .count = count});
    stats.edges.push_back({Step{i}, Step{i - 1}});
    if (i % 2 == 0) stats.edges.push_back({Step{i}, Step{i & (i - 1)}});
    if (i % 50 == 0) stats.edges.push_back({Step{i}});
    if (i % 10 == 0) stats.tensors.push_back({"t", "", "BF16", count});
    if (i % 1000 == 0) stats.heat_map.columns.push_back(Step{i});
  }
  for (std::uint64_t layer = 0; layer < 960; ++layer)
    stats.heat_map.layers.push_back({"layer", std::vector<ChangeCount>(100, {1000, layer})});

  const std::string page = stats_html(stats);
  EXPECT_LT(page.size(), 200'000);
  EXPECT_THAT(page, HasSubstr("mean of 500 steps"));
  // The axis still reaches the one step in which 90% changed.
  EXPECT_THAT(page.substr(0, page.find("</figure>")), HasSubstr(">80</text>"));
  EXPECT_LT(stats_text(stats).size(), 5000);
}

}  // namespace
}  // namespace pulsepack
