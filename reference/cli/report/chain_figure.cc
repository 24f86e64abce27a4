#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.h"
#include "report/figures.h"
#include "report/plot.h"

namespace pulsepack::cli {
namespace {

// Edges whose ends fall on the same pixels are drawn once, which bounds the figure's size.
struct EdgeGroup {
  std::string_view label;
  std::string_view colour;
  std::uint64_t count = 0;
  std::uint64_t size = 0;
  std::set<std::string> shapes;
};

}  // namespace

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
