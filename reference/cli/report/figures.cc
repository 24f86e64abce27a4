#include "report/figures.h"

#include <fmt/core.h>
#include <algorithm>
#include <cmath>
#include <set>
#include "base/bytes.h"
#include "base/text.h"
#include "report/plot.h"
#include "report/tables.h"
#include "report/wording.h"
#include "stats/elements.h"
#include "stats/estimates.h"

namespace pulsepack::cli {
namespace {

constexpr std::size_t kMostPoints = 200;
constexpr std::string_view kPaleBlue = "#a3cde9";

double step_value(Step step) { return static_cast<double>(number_of(step)); }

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

Axis seconds_axis(std::string title, double low, double high) {
  return log_axis(std::move(title), std::max(low, 1e-6), std::max(high, 1e-6), seconds_text);
}

std::string power_of_ten_size(double bytes) {
  std::string text = size_text(bytes);
  if (const std::size_t point = text.find(".0"); point != std::string::npos) text.erase(point, 2);
  return text;
}

constexpr std::size_t kMostHeatRows = 48;
constexpr auto kHeatColours = std::to_array<std::string_view>(
    {"#e4e4e4", "#fff3b0", "#fdd870", "#fbb04e", "#f58238", "#e35330", "#bd2a3a", "#861849", "#480f45"});

// Joins neighbouring layers until they fit, and labels them.
std::vector<HeatMap::Layer> heat_rows(const HeatMap& map) {
  const std::size_t length = divide_up(map.layers.size(), kMostHeatRows);
  std::vector<HeatMap::Layer> rows;
  for (std::size_t first = 0; first < map.layers.size(); first += length) {
    const std::size_t count = std::min(length, map.layers.size() - first);
    HeatMap::Layer row{name_text(map.layers[first].name, 28), std::vector<ChangeCount>(map.columns.size())};
    if (count > 1) row.name += fmt::format(" +{}", count - 1);
    for (const HeatMap::Layer& layer : std::span(map.layers).subspan(first, count)) {
      for (std::size_t i = 0; i < row.cells.size(); ++i) row.cells[i] += layer.cells[i];
    }
    rows.push_back(std::move(row));
  }
  return rows;
}

// Shade 0 is for no change. The others divide the range of the shares evenly, on a log scale.
class HeatScale {
 public:
  explicit HeatScale(const std::vector<HeatMap::Layer>& rows) {
    for (const HeatMap::Layer& row : rows) {
      for (const ChangeCount& cell : row.cells) {
        if (cell.changed == 0) continue;
        low_ = std::min(low_, *cell.changed_share());
        high_ = std::max(high_, *cell.changed_share());
      }
    }
  }

  std::size_t shade_of(double share) const {
    std::size_t shade = kHeatColours.size() - 1;
    while (shade > 1 && share < start_of(shade)) --shade;
    return share == 0 ? 0 : shade;
  }
  std::string label_of(std::size_t shade) const {
    return shade == 0 ? "no change" : "≥ " + percent_text(start_of(shade));
  }

 private:
  double start_of(std::size_t shade) const {
    return low_ * std::pow(high_ / low_, static_cast<double>(shade - 1) / (kHeatColours.size() - 1));
  }

  double low_ = 1;
  double high_ = 0;
};

// Edges whose ends fall on the same pixels are drawn once, which bounds the figure's size.
struct EdgeGroup {
  std::string_view label;
  std::string_view colour;
  std::uint64_t count = 0;
  std::uint64_t size = 0;
  std::set<std::string> shapes;
};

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

std::string sync_figures(const Stats& stats) {
  if (!stats.estimates) return {};
  const Assumptions& assumed = stats.assumptions;
  const std::vector<EncodingEstimate>& encodings = stats.estimates->encodings;
  const Axis x = log_axis("bandwidth (Mbit/s)", std::min(1e6, assumed.bits_per_second),
                          std::max(1e11, assumed.bits_per_second),
                          [](double bits) { return fmt::format("{:g}", bits / 1e6); });
  std::vector<double> extremes;
  for (const EncodingEstimate& encoding : encodings)
    extremes.insert(extremes.end(),
                    {sync_seconds(encoding.cost, x.low), sync_seconds(encoding.cost, x.high)});
  Plot latency("Estimated sync latency", x,
               seconds_axis("latency (time)", std::ranges::min(extremes), std::ranges::max(extremes)));
  Plot busy("Estimated compute utilisation", x, value_axis("time spent computing (%)", 100));

  constexpr int kSegments = 50;
  for (std::size_t i = 0; i < encodings.size(); ++i) {
    Points seconds;
    Points shares;
    for (int k = 0; k <= kSegments; ++k) {
      const double bandwidth = x.low * std::pow(x.high / x.low, static_cast<double>(k) / kSegments);
      seconds.push_back({bandwidth, sync_seconds(encodings[i].cost, bandwidth)});
      shares.push_back({bandwidth, 100 * utilisation(encodings[i].cost, bandwidth, assumed.step_seconds)});
    }
    latency.line(seconds, series_colour(i), encodings[i].name);
    busy.line(shares, series_colour(i), encodings[i].name);
  }
  for (Plot* plot : {&latency, &busy})
    plot->marker(assumed.bits_per_second, series_colour(5), bandwidth_text(assumed.bits_per_second));
  return latency.html() + busy.html();
}

std::string anchor_figures(const Stats& stats) {
  if (!stats.estimates) return {};
  Points mean;
  Points worst;
  Points stored;
  for (const AnchorEstimate& anchor : stats.estimates->anchor_intervals) {
    const auto interval = static_cast<double>(anchor.interval);
    mean.push_back({interval, anchor.mean_cold_start_seconds});
    worst.push_back({interval, anchor.worst_cold_start_seconds});
    stored.push_back({interval, std::max(anchor.stored_size_per_step, 1.0)});
  }
  const Axis x = log_axis("anchor interval (publishes)", 1, mean.back().x,
                          [](double interval) { return fmt::format("{:g}", interval); });
  Plot cold_start("Estimated cold start", x,
                  seconds_axis("fetch and decode (time)", mean.front().y, worst.back().y));
  cold_start.line(mean, series_colour(0), "mean");
  cold_start.line(worst, series_colour(1), "worst");
  Plot storage("Estimated storage", x,
               log_axis("stored per step (bytes)", stored.back().y, stored.front().y, power_of_ten_size));
  storage.line(stored, series_colour(0));
  return cold_start.html() + storage.html();
}

std::string heat_map_figure(const Stats& stats) {
  const std::vector<HeatMap::Layer> rows = heat_rows(stats.heat_map);
  if (rows.empty()) return {};
  const std::vector<Step>& columns = stats.heat_map.columns;
  const auto height = static_cast<double>(rows.size());
  Axis x{columns.size() < stats.steps.size() ? "step (the last of each column)" : "step", 0,
         static_cast<double>(columns.size())};
  const std::size_t stride = divide_up(columns.size(), number_of(columns.back()) < 10'000'000 ? 12 : 5);
  for (std::size_t i = stride - 1; i < columns.size(); i += stride)
    x.ticks.push_back({static_cast<double>(i) + 0.5, std::to_string(number_of(columns[i]))});
  Axis y{"layer", 0, height};
  std::size_t longest_name = 0;
  for (const HeatMap::Layer& row : rows) {
    y.ticks.push_back({height - static_cast<double>(y.ticks.size()) - 0.5, row.name});
    longest_name = std::max(longest_name, text_length(row.name));
  }
  const double left = std::max(72.0, 30 + 7.5 * static_cast<double>(longest_name));
  Plot plot("Elements changed per step, by layer", x, y,
            {1050 - left, height * (rows.size() > 20 ? 14 : 24), left, false});

  const HeatScale scale(rows);
  std::array<std::string, kHeatColours.size()> shapes;
  for (std::size_t r = 0; r < rows.size(); ++r) {
    const double top = height - static_cast<double>(r);
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const std::optional<double> share = rows[r].cells[i].changed_share();
      if (!share) continue;
      const auto column = static_cast<double>(i);
      shapes[scale.shade_of(*share)] +=
          fmt::format("M{:.0f} {:.0f}H{:.0f}V{:.0f}H{:.0f}", plot.x_pixel(column), plot.y_pixel(top),
                      plot.x_pixel(column + 1), plot.y_pixel(top - 1) - 1, plot.x_pixel(column));
    }
  }
  for (std::size_t shade = 0; shade < shapes.size(); ++shade) {
    plot.fill(shapes[shade], kHeatColours[shade]);
    if (!shapes[shade].empty()) plot.legend(kHeatColours[shade], scale.label_of(shade));
  }
  return plot.html();
}

std::string chain_figure(const Stats& stats) {
  if (stats.edges.empty()) return {};
  double low = step_value(stats.first_step);
  double high = low;
  for (const StoredEdge& edge : stats.edges) {
    low = std::min(low, step_value(edge.base.value_or(edge.step)));
    high = std::max(high, step_value(edge.step));
  }
  const bool any_abandoned = std::ranges::any_of(stats.edges, &StoredEdge::abandoned);
  Axis lanes{"branch", any_abandoned ? -0.6 : -0.2, 1, false, {{0, "kept"}}};
  constexpr double kAbandonedLane = -0.4;
  if (any_abandoned) lanes.ticks.push_back({kAbandonedLane, "abandoned"});
  Plot plot("Anchors and deltas in the store", integer_axis("step", low, high), lanes, {950, 170, 100});
  const auto pixel_of = [&](Step step) { return 3 * std::lround(plot.x_pixel(step_value(step)) / 3); };

  EdgeGroup single{"deltas", series_colour(0)};
  EdgeGroup merged{"merged deltas", series_colour(2)};
  EdgeGroup abandoned{"abandoned", "#999999"};
  EdgeGroup anchors{"anchors", series_colour(1)};
  for (const StoredEdge& edge : stats.edges) {
    const auto next =
        std::ranges::upper_bound(stats.steps, edge.base.value_or(edge.step), {}, &StepStats::step);
    const bool skips = next != stats.steps.end() && next->step < edge.step;
    EdgeGroup& group = edge.abandoned ? abandoned : !edge.base ? anchors : skips ? merged : single;
    ++group.count;
    group.size += edge.size;
    const long y = std::lround(plot.y_pixel(edge.abandoned ? kAbandonedLane : 0));
    const long to = pixel_of(edge.step);
    if (!edge.base) {
      group.shapes.insert(fmt::format("M{} {}l4 11h-8z", to, y + 2));
      continue;
    }
    const long from = std::min(pixel_of(*edge.base), to - 1);
    const double rise = std::sqrt(static_cast<double>(to - from)) * (edge.abandoned ? 2 : 6);
    group.shapes.insert(fmt::format("M{} {}q{} -{:.0f} {} 0", from, y, (to - from) / 2, rise, to - from));
  }
  for (const EdgeGroup* group : {&merged, &single, &abandoned, &anchors}) {
    if (group->count == 0) continue;
    std::string data;
    for (const std::string& shape : group->shapes) data += shape;
    if (group == &anchors) {
      plot.fill(data, group->colour);
    } else {
      plot.stroke(data, group->colour);
    }
    plot.legend(group->colour,
                fmt::format("{}: {}, {}", group->label, group->count, format_size(group->size)));
  }
  return plot.html();
}

}  // namespace pulsepack::cli
