// The range and the ticks of a plot's axis.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace pulsepack {

struct Axis {
  struct Tick {
    double value = 0;
    std::string label;
  };

  std::string title;
  double low = 0;
  double high = 1;  // above `low`
  bool logarithmic = false;
  std::vector<Tick> ticks;

  // From 0 at `low` to 1 at `high`, and no further.
  double fraction(double value) const;
};

// From zero to a round number that is not below `highest`.
Axis value_axis(std::string title, double highest);

// Has ticks at whole numbers only.
Axis integer_axis(std::string title, double low, double high);

// Covers whole powers of ten. `low` is above zero.
Axis log_axis(std::string title, double low, double high, const std::function<std::string(double)>& label);

}  // namespace pulsepack
