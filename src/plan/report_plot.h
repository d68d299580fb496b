// Static SVG plots whose labels do not collide. Every string is HTML, and a `style` is a list of CSS classes.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace brinco::plan::report {

// Of every chart, in SVG units.
inline constexpr double kChartWidth = 400;
inline constexpr double kChartHeight = 300;

struct Axis {
  std::string title;
  double low = 0;
  double high = 1;
  bool logarithmic = false;
  std::vector<std::pair<double, std::string>> ticks;  // rising; one that would touch the one before is left out
};

// From a round number below `values` to one above. Values that are not finite are ignored.
Axis linear_axis(std::string title, const std::vector<double>& values, const std::string& unit = "");

// The same with ticks at 1, 2 and 5 of each power of ten. It ignores values that are not positive too.
Axis log_axis(std::string title, const std::vector<double>& values);

// For rising counts, each of which is a tick.
Axis count_axis(std::string title, const std::vector<int>& counts);

struct Label {
  std::string text;   // a few characters, shown in a badge
  std::string title;  // shown on hovering
  std::string style;
};

// The badge of `label`, centred on a point of the SVG.
std::string draw_badge(const Label& label, double x, double y);

// An SVG element of the charts' size around `body`.
std::string draw_chart(const std::string& description, const std::string& body);

struct Point {
  double x = 0;
  double y = 0;
};

// What a plot keeps room for on its left. Lines are labelled there, since they tend to meet on the right.
enum class LabelColumn { kNone, kLetters, kWords };

class Plot {
 public:
  Plot(Axis x, Axis y, LabelColumn column);

  // Dashed lines across the plot.
  void add_level(double y);
  void add_limit(double x, const std::string& caption);

  // A line is labelled in the column, and a dot wherever there is room. What is added later lies on top. Points that
  // an axis cannot show are left out.
  void add_line(const Label& label, const std::vector<Point>& points);
  void add_dot(const Label& label, Point point, double low, double high);

  std::string draw(const std::string& description) const;

 private:
  struct Series {
    Label label;
    std::vector<Point> points;  // in SVG units
    double top = 0;             // of a dot's interval
    double bottom = 0;
  };

  Point locate(Point point) const;
  std::string draw_axes() const;
  std::string draw_lines() const;
  std::string draw_dots() const;

  Axis x_;
  Axis y_;
  double left_;  // where the x axis begins, in SVG units
  std::string rules_;
  std::vector<Series> lines_;
  std::vector<Series> dots_;
};

}  // namespace brinco::plan::report
