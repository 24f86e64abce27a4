#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "report/figures.h"
#include "report/plot.h"
#include "report/wording.h"

namespace pulsepack::cli {
namespace {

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

}  // namespace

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

}  // namespace pulsepack::cli
