#include "stats/axis.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace pulsepack {
namespace {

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

}  // namespace pulsepack
