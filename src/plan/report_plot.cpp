#include "plan/report_plot.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace brinco::plan::report {
namespace {

// The plot's frame, with the column of labels in it.
constexpr double kLeft = 42;
constexpr double kRight = kChartWidth - 14;
constexpr double kColumnWidths[] = {0, 38, 68};  // by LabelColumn
constexpr double kTop = 30;
constexpr double kBottom = kChartHeight - 42;

constexpr double kBadgeHeight = 15;
constexpr double kCharacterWidth = 7;  // of a digit in a wide font
constexpr double kGap = 1.5;

struct Box {
  Point centre;
  double width = 0;
  double height = 0;

  bool touches(const Box& other) const {
    return 2 * std::abs(centre.x - other.centre.x) < width + other.width + 2 * kGap &&
           2 * std::abs(centre.y - other.centre.y) < height + other.height + 2 * kGap;
  }
};

double text_width(const std::string& text) { return kCharacterWidth * static_cast<double>(text.size()); }

double badge_width(const Label& label) { return std::max(kBadgeHeight, text_width(label.text) + 7); }

bool is_finite(Point point) { return std::isfinite(point.x) && std::isfinite(point.y); }

// From 0 at the axis's low end to 1 at its high end.
double share_along(const Axis& axis, double value) {
  if (axis.logarithmic) return std::log(value / axis.low) / std::log(axis.high / axis.low);
  return (value - axis.low) / (axis.high - axis.low);
}

// The least and the greatest of the finite values above `floor`.
std::pair<double, double> span_of(std::vector<double> values, double floor) {
  std::erase_if(values, [&](double value) { return !std::isfinite(value) || value <= floor; });
  if (values.empty()) return {1, 1};
  const auto [least, greatest] = std::minmax_element(values.begin(), values.end());
  return {*least, *greatest};
}

// 1, 2, 5, 10, 20, ... for 0, 1, 2, 3, 4, ..., and 0.5, 0.2, ... below 0.
double round_number(int index) {
  constexpr double kLeading[] = {1, 2, 5};
  const auto power = static_cast<int>(std::floor(index / 3.0));
  return kLeading[index - 3 * power] * std::pow(10.0, power);
}

// Of the least round number that reaches `value`, which is positive.
int round_index(double value) {
  int index = 3 * static_cast<int>(std::floor(std::log10(value)));
  while (round_number(index) < value) ++index;
  return index;
}

// Moves rising heights apart until their badges fit in a column, each cluster staying centred on where it wanted to be.
std::vector<double> spread(const std::vector<double>& wanted) {
  constexpr double kPitch = kBadgeHeight + kGap;
  struct Cluster {
    double first;
    double count;
  };
  const auto confine = [](Cluster cluster) {
    cluster.first = std::max(std::min(cluster.first, kBottom + 8 - kPitch * (cluster.count - 0.5)), kTop - 6);
    return cluster;
  };
  std::vector<Cluster> clusters;
  for (const double y : wanted) {
    Cluster cluster = confine({y, 1});
    while (!clusters.empty() && clusters.back().first + kPitch * clusters.back().count > cluster.first) {
      const Cluster above = clusters.back();
      clusters.pop_back();
      const double count = above.count + cluster.count;
      const double sum = above.first * above.count + (cluster.first - kPitch * above.count) * cluster.count;
      cluster = confine({sum / count, count});
    }
    clusters.push_back(cluster);
  }
  std::vector<double> heights;
  for (const Cluster& cluster : clusters) {
    for (int i = 0; i < cluster.count; ++i) heights.push_back(cluster.first + kPitch * i);
  }
  return heights;
}

// The nearest place around `dot` where a badge of this width touches nothing that is `taken`, and would not
// seem to belong to another of the `dots`.
Box find_room(Point dot, double width, const std::vector<Box>& taken, const std::vector<Point>& dots) {
  constexpr int kDirections = 16;
  constexpr double kBeside = 24;
  for (int distance = 14; distance < kChartWidth; distance += 4) {
    for (int direction = 0; direction < kDirections; ++direction) {
      const double angle = 2 * std::numbers::pi * direction / kDirections;
      const Box box = {{dot.x + distance * std::cos(angle), dot.y - distance * std::sin(angle)}, width, kBadgeHeight};
      const bool inside = box.centre.x - width / 2 > kLeft && box.centre.x + width / 2 < kChartWidth &&
                          box.centre.y - kBadgeHeight / 2 > kTop && box.centre.y + kBadgeHeight / 2 < kBottom;
      const bool misleads = std::any_of(dots.begin(), dots.end(), [&](Point other) {
        return std::hypot(other.x - box.centre.x, other.y - box.centre.y) < std::min(distance - 1.0, kBeside);
      });
      if (inside && !misleads &&
          std::none_of(taken.begin(), taken.end(), [&](const Box& one) { return one.touches(box); })) {
        return box;
      }
    }
  }
  return {dot, width, kBadgeHeight};
}

std::string draw_path(std::string_view style, const std::vector<Point>& points) {
  std::string path;
  for (const Point point : points) path += fmt::format("{}{:.1f} {:.1f}", path.empty() ? 'M' : 'L', point.x, point.y);
  return fmt::format(R"(<path class="{}" d="{}"/>)", style, path);
}

std::string draw_circle(Point point, double radius) {
  return fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}"/>)", point.x, point.y, radius);
}

std::string draw_series(const Label& label, const std::string& marks) {
  return fmt::format("<g class=\"series {}\"><title>{}</title>{}</g>\n", label.style, label.title, marks);
}

}  // namespace

Axis linear_axis(std::string title, const std::vector<double>& values, const std::string& unit) {
  const auto [least, greatest] = span_of(values, std::numeric_limits<double>::lowest());
  const double span = std::max({greatest - least, std::abs(greatest) / 20, 1e-3});
  const double step = round_number(round_index(span / 6));
  const double first = std::floor((least - (least > span / 25 ? span / 25 : 0)) / step);
  const auto steps = static_cast<int>(std::ceil((greatest + span / 25) / step) - first);
  const int digits = std::max(0, -static_cast<int>(std::floor(std::log10(step) + 1e-9)));

  Axis axis = {std::move(title), first * step, (first + steps) * step};
  for (int i = 0; i <= steps; ++i) {
    axis.ticks.emplace_back((first + i) * step, fmt::format("{:.{}f}{}", (first + i) * step, digits, unit));
  }
  return axis;
}

Axis log_axis(std::string title, const std::vector<double>& values) {
  const auto [least, greatest] = span_of(values, 0);
  const int first = round_index(least) - 1;
  const int last = round_index(greatest);
  Axis axis = {std::move(title), round_number(first), round_number(last), true};
  const bool powers_only = last - first > 12;
  for (int i = first; i <= last; ++i) {
    if (!powers_only || i % 3 == 0) axis.ticks.emplace_back(round_number(i), fmt::format("{:g}", round_number(i)));
  }
  return axis;
}

Axis count_axis(std::string title, const std::vector<int>& counts) {
  Axis axis = {std::move(title), 1, counts.empty() ? 2 : std::max(2.0, 1.0 * counts.back()), true};
  for (const int count : counts) axis.ticks.emplace_back(count, std::to_string(count));
  return axis;
}

std::string draw_badge(const Label& label, double x, double y) {
  const double width = badge_width(label);
  return fmt::format(R"(<rect class="badge" x="{:.1f}" y="{:.1f}" width="{}" height="{}" rx="4"/>)"
                     R"(<text class="letter" x="{:.1f}" y="{:.1f}">{}</text>)",
                     x - width / 2, y - kBadgeHeight / 2, width, kBadgeHeight, x, y, label.text);
}

std::string draw_chart(const std::string& description, const std::string& body) {
  return fmt::format("<svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"{}\">\n{}</svg>\n", kChartWidth,
                     kChartHeight, description, body);
}

Plot::Plot(Axis x, Axis y, LabelColumn column)
    : x_(std::move(x)), y_(std::move(y)), left_(kLeft + kColumnWidths[static_cast<int>(column)]) {}

Point Plot::locate(Point point) const {
  return {left_ + (kRight - left_) * share_along(x_, point.x), kBottom - (kBottom - kTop) * share_along(y_, point.y)};
}

void Plot::add_level(double y) {
  const double height = locate({x_.low, y}).y;
  rules_ += draw_path("rule", {{left_, height}, {kRight, height}});
}

void Plot::add_limit(double x, const std::string& caption) {
  const double across = locate({x, y_.low}).x;
  rules_ += draw_path("rule limit", {{across, kTop - 2}, {across, kBottom}});
  rules_ += fmt::format(R"(<text class="centre limit" x="{:.1f}" y="{}">{}</text>)", across, kTop - 5, caption);
}

void Plot::add_line(const Label& label, const std::vector<Point>& points) {
  Series line = {label};
  for (const Point point : points) {
    if (is_finite(locate(point))) line.points.push_back(locate(point));
  }
  if (!line.points.empty()) lines_.push_back(std::move(line));
}

void Plot::add_dot(const Label& label, Point point, double low, double high) {
  const Point place = locate(point);
  const auto height = [&](double y) { return std::isfinite(y) ? locate({point.x, y}).y : place.y; };
  if (is_finite(place)) dots_.push_back({label, {place}, height(high), height(low)});
}

std::string Plot::draw_axes() const {
  std::string svg;
  for (const auto& [value, text] : y_.ticks) {
    const double y = locate({x_.low, value}).y;
    svg += draw_path("grid", {{kLeft, y}, {kRight, y}});
    svg += fmt::format("<text class=\"tick\" x=\"{}\" y=\"{:.1f}\">{}</text>\n", kLeft - 7, y, text);
  }
  double free_from = 0;
  for (const auto& [value, text] : x_.ticks) {
    const double x = locate({value, y_.low}).x;
    if (x - text_width(text) / 2 < free_from) continue;
    free_from = x + text_width(text) / 2 + kCharacterWidth;
    svg += draw_path("axis", {{x, kBottom}, {x, kBottom + 4}});
    svg += fmt::format("<text class=\"centre\" x=\"{:.1f}\" y=\"{}\">{}</text>\n", x, kBottom + 19, text);
  }
  svg += draw_path("axis", {{kLeft, kBottom}, {kRight, kBottom}});
  svg +=
      fmt::format(R"(<text class="centre" x="{}" y="{}">{}</text>)", (left_ + kRight) / 2, kChartHeight - 5, x_.title);
  return svg + fmt::format("<text x=\"0\" y=\"11\">{}</text>\n", y_.title);
}

std::string Plot::draw_lines() const {
  const double edge = left_ - 16;
  std::vector<double> ends;
  ends.reserve(lines_.size());
  for (const Series& line : lines_) ends.push_back(line.points.front().y);
  std::vector<std::size_t> order(lines_.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) { return ends[a] < ends[b]; });
  std::sort(ends.begin(), ends.end());
  const std::vector<double> heights = spread(ends);

  std::string svg;
  for (std::size_t i = 0; i < lines_.size(); ++i) {
    const Series& line = lines_[i];
    const Point corner = {edge, heights[std::find(order.begin(), order.end(), i) - order.begin()]};
    std::string marks = draw_path("leader", {line.points.front(), corner}) + draw_path("line", line.points);
    for (const Point point : line.points) marks += draw_circle(point, 1.8);
    svg += draw_series(line.label, marks + draw_badge(line.label, edge - badge_width(line.label) / 2, corner.y));
  }
  return svg;
}

std::string Plot::draw_dots() const {
  constexpr double kRadius = 3.5;
  std::vector<Box> taken;
  std::vector<Point> points;
  for (const Series& dot : dots_) {
    points.push_back(dot.points[0]);
    taken.push_back({dot.points[0], 2 * kRadius, 2 * kRadius});
    taken.push_back({{dot.points[0].x, (dot.top + dot.bottom) / 2}, 2, std::abs(dot.bottom - dot.top)});
  }
  // The last dot matters most, so it chooses first. Leaders lie under everything, where they cross out no letter.
  std::string leaders;
  std::string svg;
  for (auto dot = dots_.rbegin(); dot != dots_.rend(); ++dot) {
    const Point point = dot->points[0];
    const Box badge = taken.emplace_back(find_room(point, badge_width(dot->label), taken, points));
    leaders += draw_series(dot->label, draw_path("pointer", {point, badge.centre}));
    const std::string interval = draw_path("interval", {{point.x, dot->top}, {point.x, dot->bottom}});
    svg.insert(0, draw_series(dot->label, interval + draw_circle(point, kRadius) +
                                              draw_badge(dot->label, badge.centre.x, badge.centre.y)));
  }
  return leaders + svg;
}

std::string Plot::draw(const std::string& description) const {
  return draw_chart(description, draw_axes() + rules_ + draw_lines() + draw_dots());
}

}  // namespace brinco::plan::report
