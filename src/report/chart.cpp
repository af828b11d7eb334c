#include "report/chart.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "report/axis.h"
#include "report/html.h"

namespace keel::reports {
namespace {

// The picture, and the plot within it.
constexpr double kWidth = 420, kHeight = 250;
constexpr double kLeft = 50, kRight = 402, kTop = 12, kBottom = 212;

constexpr std::size_t kMostStretches = 300;
constexpr std::size_t kMostDots = 30;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Neighbouring points, drawn as one.
struct Stretch {
  double step = 0;
  /// Of the finite values.
  double count = 0, mean = 0, least = kInfinity, most = -kInfinity;
  bool has_gap = false;
};

using Curve = std::vector<Stretch>;

Curve curve_of(const Series& series, double unit) {
  Curve curve(std::min(series.size(), kMostStretches));
  for (std::size_t i = 0; i < series.size(); ++i) {
    Stretch& stretch = curve[i * curve.size() / series.size()];
    const auto step = static_cast<double>(series[i].step);
    const double value = series[i].value / unit;
    if (!std::isfinite(value)) {
      if (stretch.count == 0 && !stretch.has_gap) stretch.step = step;
      stretch.has_gap = true;
      continue;
    }
    ++stretch.count;
    stretch.step += (step - stretch.step) / stretch.count;
    stretch.mean += (value / stretch.count) - (stretch.mean / stretch.count);
    stretch.least = std::min(stretch.least, value);
    stretch.most = std::max(stretch.most, value);
  }
  return curve;
}

Axis axis_of_values(const std::vector<Curve>& curves, Scale scale) {
  constexpr double kWideRatio = 100;
  double least = kInfinity, most = -kInfinity;
  for (const Curve& curve : curves) {
    for (const Stretch& stretch : curve) {
      least = std::min(least, stretch.least);
      most = std::max(most, stretch.most);
    }
  }
  if (least > most) return Axis::linear(0, 1);
  if (scale == Scale::kWide && least > 0 && most > kWideRatio * least) return Axis::logarithmic(least, most);
  return Axis::linear(scale == Scale::kFromZero ? std::min(least, 0.0) : least, most);
}

class Plot {
 public:
  Plot(double last_step, Axis values)
      : last_step_(last_step), steps_(Axis::linear(0, last_step, /*finest=*/1)), values_(std::move(values)) {}

  [[nodiscard]] std::string axes() const {
    std::string rules, texts;
    for (const double tick : values_.ticks()) {
      rules += fmt::format("M{} {:.1f}H{}", kLeft, y(tick), kRight);
      const bool is_among_decimals = !values_.is_logarithmic() && std::abs(tick) < 1 && values_.ticks().back() >= 1e-3;
      texts += text(kLeft - 7, y(tick) + 4, "end", is_among_decimals ? fmt::format("{:.4g}", tick) : tick_text(tick));
    }
    for (const double tick : steps_.ticks()) {
      if (tick > last_step_) break;
      rules += fmt::format("M{:.1f} {}v5", x(tick), kBottom);
      texts += text(x(tick), kBottom + 18, "middle", tick_text(tick));
    }
    return path("rules", rules) + texts + text((kLeft + kRight) / 2, kHeight - 4, "middle", "step");
  }

  /// From the least to the most.
  [[nodiscard]] std::string band(const Curve& curve) const {
    std::string commands;
    for (std::size_t i = 1; i < curve.size(); ++i) {
      const Stretch& from = curve[i - 1];
      const Stretch& to = curve[i];
      if (from.count > 0 && to.count > 0 && from.count + to.count > 2) commands += between(from, to);
    }
    return path("band", commands);
  }

  /// The means. A cross at the top marks where values stop being finite.
  [[nodiscard]] std::string drawing(const Curve& curve) const {
    std::string line, dots, gaps;
    for (std::size_t i = 0; i < curve.size(); ++i) {
      const Stretch& stretch = curve[i];
      if (stretch.has_gap && (i == 0 || !curve[i - 1].has_gap)) {
        gaps += fmt::format("M{:.1f} {}m-4 -4l8 8m0 -8l-8 8", x(stretch.step), kTop);
      }
      if (stretch.count == 0) continue;
      const bool joins = i > 0 && curve[i - 1].count > 0;
      const bool is_alone = !joins && (i + 1 == curve.size() || curve[i + 1].count == 0);
      line += (joins ? "L" : "M") + at(stretch.step, stretch.mean);
      if (is_alone || curve.size() <= kMostDots) dots += fmt::format("M{}h0", at(stretch.step, stretch.mean));
    }
    return path("line", line) + path("dots", dots) + path("gaps", gaps);
  }

 private:
  [[nodiscard]] double x(double step) const { return kLeft + ((kRight - kLeft) * step / last_step_); }
  [[nodiscard]] double y(double value) const { return kBottom - ((kBottom - kTop) * values_.place_of(value)); }
  [[nodiscard]] std::string at(double step, double value) const {
    return fmt::format("{:.1f} {:.1f}", x(step), y(value));
  }
  [[nodiscard]] std::string between(const Stretch& from, const Stretch& to) const {
    return fmt::format("M{}V{:.1f}L{}V{:.1f}z", at(from.step, from.least), y(from.most), at(to.step, to.most),
                       y(to.least));
  }

  static std::string path(const char* kind, const std::string& commands) {
    return commands.empty() ? "" : fmt::format(R"(<path class="{}" d="{}"/>)", kind, commands);
  }
  static std::string text(double left, double top, const char* anchor, const std::string& words) {
    return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", left, top, anchor, words);
  }

  double last_step_;
  Axis steps_, values_;
};

}  // namespace

std::string chart_html(const Chart& chart, const std::vector<Run>& runs) {
  std::vector<Curve> curves;
  std::int64_t last_step = 1;
  for (const Run& run : runs) {
    const Series& series = run.series(chart.figure);
    curves.push_back(curve_of(series, chart.unit));
    if (!series.empty()) last_step = std::max({last_step, run.step, series.back().step});
  }
  if (std::ranges::all_of(curves, [](const Curve& curve) { return curve.empty(); })) return {};
  const Axis values = axis_of_values(curves, chart.scale);
  const Plot plot(static_cast<double>(last_step), values);
  std::string bands, lines;  // so that no run's band veils another's line
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (curves[i].empty()) continue;
    bands += fmt::format("\n<g class=\"{}\">{}</g>", look_of_run(i), plot.band(curves[i]));
    lines += fmt::format("\n<g class=\"{}\"><title>{}</title>{}</g>", look_of_run(i), html_text(runs[i].name),
                         plot.drawing(curves[i]));
  }
  return fmt::format(R"(<figure><figcaption>{0}{1}</figcaption><svg viewBox="0 0 {2} {3}" role="img" aria-label="{0}">)"
                     "{4}</svg></figure>\n",
                     html_text(chart.title), values.is_logarithmic() ? " <small>logarithmic</small>" : "", kWidth,
                     kHeight, plot.axes() + bands + lines);
}

}  // namespace keel::reports
