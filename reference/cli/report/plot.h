// A figure with two axes, as inline SVG. Titles and labels are escaped here.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace pulsepack::cli {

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

struct Point {
  double x = 0;
  double y = 0;
};
using Points = std::vector<Point>;

// In pixels: the area inside the axes, and the room to its left.
struct PlotShape {
  double width = 424;
  double height = 210;
  double left = 72;
  bool grid = true;
};

std::string_view series_colour(std::size_t series);

class Plot {
 public:
  Plot(std::string title, Axis x, Axis y, PlotShape shape = {});

  double x_pixel(double x) const { return shape_.left + shape_.width * x_.fraction(x); }
  double y_pixel(double y) const { return kTop + shape_.height * (1 - y_.fraction(y)); }

  // A line of few points has a dot on each.
  void line(const Points& points, std::string_view colour, std::string_view label = {});
  void area(const Points& outline, std::string_view colour, std::string_view label);
  // A dashed vertical line, unless `x` is off the axis.
  void marker(double x, std::string_view colour, std::string_view label);
  // `data` is SVG path data, in pixels.
  void fill(std::string_view data, std::string_view colour);
  void stroke(std::string_view data, std::string_view colour);
  void legend(std::string_view colour, std::string_view label);

  std::string html() const;

 private:
  static constexpr double kTop = 10;

  std::string path_through(const Points& points) const;
  std::string axes() const;

  std::string title_;
  Axis x_;
  Axis y_;
  PlotShape shape_;
  std::string marks_;
  std::string legend_;
};

}  // namespace pulsepack::cli
