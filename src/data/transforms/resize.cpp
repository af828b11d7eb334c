#include "data/transforms/resize.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "data/transforms/simd/convolve.h"

namespace keel::data {
namespace {

/// std::llround, which as a call would cost more than the rest of a weight.
std::int64_t round_away(double value) {
  constexpr double kBelowHalf = 0x1.fffffffffffffp-2;
  return static_cast<std::int64_t>(value + std::copysign(kBelowHalf, value));
}

double filter_response(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::kBilinear) return std::max(0.0, 1 - x);
  if (x < 1) return (((1.5 * x) - 2.5) * x * x) + 1;  // Keys' cubic with a = -0.5
  return x < 2 ? (((((-0.5 * x) + 2.5) * x) - 4) * x) + 2 : 0;
}

/// The outputs [first, first + count) of a resize along one axis.
class ResizedAxis {
 public:
  ResizedAxis(Filter filter, std::int64_t inputs, std::int64_t outputs, std::int64_t first, std::int64_t count)
      : filter_(filter),
        inputs_(inputs),
        first_(first),
        count_(count),
        scale_(static_cast<double>(inputs) / static_cast<double>(outputs)),
        stretch_(std::max(scale_, 1.0)),
        reach_((filter == Filter::kBilinear ? 1 : 2) * stretch_) {}

  [[nodiscard]] std::int64_t first_input() const { return begin(0); }
  [[nodiscard]] std::int64_t inputs_read() const { return end(count_ - 1) - begin(0); }

  /// They count from first_input(), and begin at multiples of `step`.
  [[nodiscard]] Taps taps(std::int64_t step) const {
    const std::int64_t origin = first_input();
    Taps result;
    result.begins.resize(count_);
    for (std::int64_t i = 0; i < count_; ++i) {
      result.begins[i] = (begin(i) - origin) / step * step;
      result.pairs = std::max(result.pairs, (end(i) - origin - result.begins[i] + 1) / 2);
    }
    result.weights.resize(count_ * result.pairs);
    std::vector<double> exact(2 * result.pairs);
    for (std::int64_t i = 0; i < count_; ++i) {
      weigh(i, exact, begin(i) - origin - result.begins[i], &result.weights[i * result.pairs]);
    }
    return result;
  }

 private:
  [[nodiscard]] double centre(std::int64_t i) const { return (static_cast<double>(first_ + i) + 0.5) * scale_; }
  [[nodiscard]] std::int64_t begin(std::int64_t i) const {
    return std::max<std::int64_t>(0, round_away(centre(i) - reach_));
  }
  [[nodiscard]] std::int64_t end(std::int64_t i) const { return std::min(inputs_, round_away(centre(i) + reach_)); }

  /// Writes the weights of output i after `skipped` zeros.
  void weigh(std::int64_t i, std::vector<double>& exact, std::int64_t skipped, WeightPair* pairs) const {
    const std::int64_t from = begin(i);
    const std::int64_t count = end(i) - from;
    const double middle = centre(i);
    double total = 0;
    for (std::int64_t k = 0; k < count; ++k) {
      exact[k] = filter_response(filter_, (static_cast<double>(from + k) + 0.5 - middle) / stretch_);
      total += exact[k];
    }
    for (std::int64_t k = 0; k < count; ++k) {
      const std::int64_t weight = round_away(exact[k] / total * (1 << kWeightBits));
      const std::size_t place = skipped + k;
      pairs[place / 2].high[place % 2] = static_cast<std::int16_t>(weight >> WeightPair::kLowBits);
      pairs[place / 2].low[place % 2] = static_cast<std::int16_t>(weight & ((1 << WeightPair::kLowBits) - 1));
    }
  }

  Filter filter_;
  std::int64_t inputs_;
  std::int64_t first_;
  std::int64_t count_;
  double scale_;
  double stretch_;
  double reach_;
};

struct ResizePlan {
  /// The part of the image that the window depends on.
  Box read;
  Taps across;
  Taps down;
};

ResizePlan plan_resize(const Box& from, ImageSize size, const Box& window, Filter filter) {
  const ResizedAxis across(filter, from.size.width, size.width, window.left, window.size.width);
  const ResizedAxis down(filter, from.size.height, size.height, window.top, window.size.height);
  return {.read = {.top = from.top + down.first_input(),
                   .left = from.left + across.first_input(),
                   .size = {.height = down.inputs_read(), .width = across.inputs_read()}},
          .across = across.taps(2),
          .down = down.taps(1)};
}

Box window_within(const Box& from, const Box& window) {
  return {.top = from.top + window.top, .left = from.left + window.left, .size = window.size};
}

}  // namespace

Image resize(const Image& image, const Box& from, ImageSize size, const Box& window, Filter filter) {
  if (from.size == size) return crop(image, window_within(from, window));
  const ResizePlan plan = plan_resize(from, size, window, filter);
  return convolve(image, plan.read, plan.across, plan.down);
}

Image resize(const Picture& picture, const Box& from, ImageSize size, const Box& window, Filter filter) {
  if (from.size == size) return picture.pixels(window_within(from, window));
  const ResizePlan plan = plan_resize(from, size, window, filter);
  return convolve(picture.pixels(plan.read), {.size = plan.read.size}, plan.across, plan.down);
}

}  // namespace keel::data
