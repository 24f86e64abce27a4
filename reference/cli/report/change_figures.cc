#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "report/figures.h"
#include "report/plot.h"
#include "report/tables.h"
#include "stats/elements.h"

namespace pulsepack::cli {
namespace {

constexpr std::size_t kMostPoints = 200;
constexpr std::string_view kPaleBlue = "#a3cde9";

double highest_y(const Points& points) {
  return points.empty() ? 0 : std::ranges::max(points, {}, &Point::y).y;
}

double percent_changed(const ChangeCount& count) { return 100 * count.changed_share().value_or(0); }

using StepMeasure = std::optional<double> (ChangeCount::*)() const;

std::string plot_by_step(const Stats& stats, const char* title, const char* unit, StepMeasure measure,
                         double scale) {
  Points means;
  Points highs;
  Points lows;
  const std::vector<StepBin> bins = bin_steps(stats.steps, kMostPoints);
  for (const StepBin& bin : bins) {
    const std::optional<double> mean = (bin.count.*measure)();
    if (!mean) continue;
    std::vector<double> values;
    for (const StepStats& step : bin.steps) values.push_back((step.count.*measure)().value_or(*mean));
    const double x = (step_value(bin.steps.front().step) + step_value(bin.steps.back().step)) / 2;
    means.push_back({x, scale * *mean});
    highs.push_back({x, scale * std::ranges::max(values)});
    lows.push_back({x, scale * std::ranges::min(values)});
  }
  if (means.empty()) return {};
  Plot plot(title, integer_axis("step", step_value(stats.steps.front().step), step_value(stats.last_step)),
            value_axis(unit, highest_y(highs)));
  const std::size_t length = bins.front().steps.size();
  if (length > 1) {
    highs.insert(highs.end(), lows.rbegin(), lows.rend());
    plot.area(highs, kPaleBlue, "lowest to highest");
    // A single odd step is too thin to see without an outline.
    plot.line(highs, kPaleBlue);
  }
  plot.line(means, series_colour(0), length > 1 ? fmt::format("mean of {} steps", length) : "");
  const auto last_gap = std::find_if(stats.steps.rbegin(), stats.steps.rend(),
                                     [](const StepStats& step) { return step.spans_gap; });
  if (last_gap != stats.steps.rend())
    plot.marker(step_value(last_gap->step), series_colour(5), "history is thinned up to here");
  return plot.html();
}

}  // namespace

std::string step_figures(const Stats& stats) {
  if (stats.steps.size() < 2) return {};
  return plot_by_step(stats, "Elements changed in each step", "changed (%)", &ChangeCount::changed_share,
                      100) +
         plot_by_step(stats, "Cost of a change", "payload (bits per change)", &ChangeCount::bits_per_change,
                      1);
}

std::string window_figure(const Stats& stats) {
  if (stats.windows.size() < 2) return {};
  Points points;
  for (const WindowStats& window : stats.windows)
    points.push_back({static_cast<double>(window.k), percent_changed(window.count)});
  Plot plot("Elements that differ after k steps", integer_axis("k (steps)", 1, points.back().x),
            value_axis("changed (%)", highest_y(points)));
  plot.line(points, series_colour(0));
  return plot.html();
}

std::string tensor_figure(const Stats& stats) {
  const std::vector<const TensorStats*> ranked = ranked_tensors(stats);
  if (ranked.empty()) return {};
  const std::size_t count = std::min(ranked.size(), kMostPoints);
  Points points;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t rank = i * (ranked.size() - 1) / std::max<std::size_t>(count - 1, 1);
    points.push_back({static_cast<double>(rank + 1), percent_changed(ranked[rank]->count)});
  }
  Plot plot("All tensors", integer_axis("tensor (rank, most changed first)", 1, points.back().x),
            value_axis("changed per step (%)", highest_y(points)));
  plot.line(points, series_colour(0));
  return plot.html();
}

std::string magnitude_figures(const Stats& stats) {
  const auto common = common_magnitudes(stats.magnitudes);
  if (common.empty()) return {};
  const std::uint64_t weights = weight_count(stats.magnitudes);
  Points rates;
  Points bars;
  for (const auto& [exponent, count] : common) {
    const double x = exponent;
    const double share = 100 * ratio(count.elements, weights).value_or(0);
    rates.push_back({x + 0.5, percent_changed(count)});
    bars.insert(bars.end(), {{x + 0.05, 0}, {x + 0.05, share}, {x + 0.95, share}, {x + 0.95, 0}});
  }
  const Axis x =
      integer_axis("magnitude before the step (log₂ |w|)", common.front().first, common.back().first + 1);
  const auto with_thresholds = [&](Plot& plot) {
    plot.marker(std::log2(stats.absorption.typical.magnitude), series_colour(1), "256 × lr");
    plot.marker(std::log2(stats.absorption.worst_case.magnitude), series_colour(2), "Adam's worst case");
    return plot.html();
  };
  Plot rate_plot("Change rate by magnitude", x, value_axis("changed per step (%)", highest_y(rates)));
  rate_plot.line(rates, series_colour(0));
  Plot share_plot("Where the weights lie", x, value_axis("share of weights (%)", highest_y(bars)));
  share_plot.area(bars, kPaleBlue, "");
  return with_thresholds(rate_plot) + with_thresholds(share_plot);
}

}  // namespace pulsepack::cli
