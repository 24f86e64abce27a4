#include "report/report.h"

#include "support/helpers.h"

namespace pulsepack::cli {
namespace {

using testing::HasSubstr;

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

TEST(StatsReport, AddsTheCommandsThatHelpToAWarning) {
  const Stats stats{
      .warnings = {{"optimizer_state", "one"}, {"opaque_files", "two"}, {"fp32_weights", "three"}}};
  const std::string page = stats_html(stats);
  EXPECT_THAT(page, HasSubstr("one; leave it out with `publish --exclude`"));
  EXPECT_THAT(page, HasSubstr("two; save weights as BF16"));
  EXPECT_THAT(page, HasSubstr("Warning: three.</p>"));
}

}  // namespace
}  // namespace pulsepack::cli
