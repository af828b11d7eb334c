#include "data/transforms/resize.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "data/transforms/simd/pixel_loops.h"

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

/// The filter's taps for the outputs [first, first + count) of a resize along one axis. Each output's taps begin a
/// multiple of `step` after the first input that is read.
Taps filter_taps(Filter filter, std::int64_t inputs, std::int64_t outputs, std::int64_t first, std::int64_t count,
                 std::int64_t step) {
  const double scale = static_cast<double>(inputs) / static_cast<double>(outputs);
  const double stretch = std::max(scale, 1.0);
  const double reach = (filter == Filter::kBilinear ? 1 : 2) * stretch;
  const auto centre = [&](std::int64_t i) { return (static_cast<double>(first + i) + 0.5) * scale; };
  const auto begin = [&](std::int64_t i) { return std::max<std::int64_t>(0, round_away(centre(i) - reach)); };
  const auto end = [&](std::int64_t i) { return std::min(inputs, round_away(centre(i) + reach)); };

  Taps taps{.origin = begin(0), .inputs = end(count - 1) - begin(0), .begins = std::vector<std::int64_t>(count)};
  for (std::int64_t i = 0; i < count; ++i) {
    taps.begins[i] = (begin(i) - taps.origin) / step * step;
    taps.pairs = std::max(taps.pairs, (end(i) - taps.origin - taps.begins[i] + 1) / 2);
  }
  taps.weights.resize(count * taps.pairs);
  std::vector<double> exact(2 * taps.pairs);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t from = begin(i), length = end(i) - from, skipped = from - taps.origin - taps.begins[i];
    const double middle = centre(i);
    double total = 0;
    for (std::int64_t k = 0; k < length; ++k) {
      exact[k] = filter_response(filter, (static_cast<double>(from + k) + 0.5 - middle) / stretch);
      total += exact[k];
    }
    WeightPair* const pairs = &taps.weights[i * taps.pairs];
    for (std::int64_t k = 0; k < length; ++k) {
      const std::int64_t weight = round_away(exact[k] / total * (1 << kWeightBits));
      const std::size_t place = skipped + k;
      pairs[place / 2].high[place % 2] = static_cast<std::int16_t>(weight >> WeightPair::kLowBits);
      pairs[place / 2].low[place % 2] = static_cast<std::int16_t>(weight & ((1 << WeightPair::kLowBits) - 1));
    }
  }
  return taps;
}

}  // namespace

Image resize(const LazyImage& image, const Box& from, ImageSize size, const Box& window, Filter filter) {
  if (from.size == size) return image.pixels({from.top + window.top, from.left + window.left, window.size});
  const Taps across = filter_taps(filter, from.size.width, size.width, window.left, window.size.width, 2);
  const Taps down = filter_taps(filter, from.size.height, size.height, window.top, window.size.height, 1);
  const Box read{from.top + down.origin, from.left + across.origin, {.height = down.inputs, .width = across.inputs}};
  return convolve(image.pixels(read), across, down);
}

}  // namespace keel::data
