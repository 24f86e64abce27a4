#include "report/plot.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "report/wording.h"

namespace pulsepack::cli {
namespace {

constexpr double kRightMargin = 34;
constexpr double kBottomMargin = 44;

std::string svg_text(double x, double y, std::string_view attributes, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" {}>{}</text>)", x, y, attributes, html_escape(text));
}

// The smallest of 1, 2 and 5 times a power of ten that is not below `least`.
double round_spacing(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

}  // namespace

double Axis::fraction(double value) const {
  value = std::clamp(value, low, high);
  return logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
}

Axis value_axis(std::string title, double highest) {
  if (highest <= 0) highest = 1;
  const double spacing = round_spacing(highest / 6);
  const int count = static_cast<int>(std::ceil(highest / spacing));
  Axis axis{std::move(title), 0, count * spacing};
  for (int i = 0; i <= count; ++i) axis.ticks.push_back({i * spacing, fmt::format("{:g}", i * spacing)});
  return axis;
}

Axis integer_axis(std::string title, double low, double high) {
  // Near 2^63, adding one does not change a double.
  const double margin = std::max(0.5, std::abs(high) * 1e-14);
  Axis axis{std::move(title), low - margin, high + margin};
  const double most_ticks = high < 1e7 ? 8 : 2;
  const double spacing = round_spacing(std::max((axis.high - axis.low) / most_ticks, 1.0));
  const double first = std::ceil(axis.low / spacing);
  for (int i = 0; (first + i) * spacing <= axis.high; ++i)
    axis.ticks.push_back({(first + i) * spacing, fmt::format("{:.0f}", (first + i) * spacing)});
  return axis;
}

Axis log_axis(std::string title, double low, double high, const std::function<std::string(double)>& label) {
  const int first = static_cast<int>(std::floor(std::log10(low)));
  const int last = std::max(static_cast<int>(std::ceil(std::log10(high))), first + 1);
  Axis axis{std::move(title), std::pow(10, first), std::pow(10, last), true};
  for (int power = first; power <= last; power += 1 + (last - first) / 8)
    axis.ticks.push_back({std::pow(10, power), label(std::pow(10, power))});
  return axis;
}

std::string_view series_colour(std::size_t series) {
  // These stay apart for colour-blind readers.
  constexpr auto kColours = std::to_array<std::string_view>(
      {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"});
  return kColours[series % kColours.size()];
}

Plot::Plot(std::string title, Axis x, Axis y, PlotShape shape)
    : title_(std::move(title)), x_(std::move(x)), y_(std::move(y)), shape_(shape) {}

std::string Plot::path_through(const Points& points) const {
  std::string data;
  for (const Point& point : points)
    data += fmt::format("{}{:.1f} {:.1f}", data.empty() ? 'M' : 'L', x_pixel(point.x), y_pixel(point.y));
  return data;
}

void Plot::line(const Points& points, std::string_view colour, std::string_view label) {
  constexpr std::size_t kMostDots = 40;
  stroke(path_through(points), colour);
  legend(colour, label);
  if (points.size() > kMostDots) return;
  std::string dots;
  for (const Point& point : points) dots += path_through({point}) + "h0";
  marks_ += fmt::format(R"(<path class="dots" stroke="{}" d="{}"/>)", colour, dots);
}

void Plot::area(const Points& outline, std::string_view colour, std::string_view label) {
  fill(path_through(outline), colour);
  legend(colour, label);
}

void Plot::marker(double x, std::string_view colour, std::string_view label) {
  if (x < x_.low || x > x_.high) return;
  marks_ += fmt::format(R"(<path class="marker" stroke="{}" d="{}"/>)", colour,
                        path_through({{x, y_.low}, {x, y_.high}}));
  legend_ +=
      fmt::format(R"(<span><i class="dashed" style="color:{}"></i>{}</span>)", colour, html_escape(label));
}

void Plot::fill(std::string_view data, std::string_view colour) {
  if (!data.empty()) marks_ += fmt::format(R"(<path fill="{}" d="{}"/>)", colour, data);
}

void Plot::stroke(std::string_view data, std::string_view colour) {
  if (!data.empty()) marks_ += fmt::format(R"(<path class="line" stroke="{}" d="{}"/>)", colour, data);
}

void Plot::legend(std::string_view colour, std::string_view label) {
  if (!label.empty())
    legend_ += fmt::format(R"(<span><i style="background:{}"></i>{}</span>)", colour, html_escape(label));
}

std::string Plot::axes() const {
  const double bottom = kTop + shape_.height;
  std::string labels;
  std::string grid;
  std::string frame = path_through({{x_.low, y_.high}, {x_.low, y_.low}, {x_.high, y_.low}});
  for (const Axis::Tick& tick : x_.ticks) {
    frame += path_through({{tick.value, y_.low}}) + "v4";
    labels += svg_text(x_pixel(tick.value), bottom + 17, R"(text-anchor="middle")", tick.label);
  }
  for (const Axis::Tick& tick : y_.ticks) {
    if (shape_.grid) grid += path_through({{x_.low, tick.value}, {x_.high, tick.value}});
    labels += svg_text(shape_.left - 6, y_pixel(tick.value) + 4, R"(text-anchor="end")", tick.label);
  }
  return fmt::format(R"(<path class="grid" d="{}"/><path class="frame" d="{}"/>)", grid, frame) + labels +
         svg_text(shape_.left + shape_.width / 2, bottom + 37, R"(class="axis")", x_.title) +
         svg_text(-(kTop + shape_.height / 2), 12, R"svg(class="axis" transform="rotate(-90)")svg", y_.title);
}

std::string Plot::html() const {
  const double width = shape_.left + shape_.width + kRightMargin;
  return fmt::format(
      R"(<figure style="width:{1}px"><h3>{0}</h3><svg role="img" aria-label="{0}" viewBox="0 0 {1} {2}">{3}{4}</svg>)"
      "<figcaption>{5}</figcaption></figure>\n",
      html_escape(title_), width, kTop + shape_.height + kBottomMargin, axes(), marks_, legend_);
}

}  // namespace pulsepack::cli
