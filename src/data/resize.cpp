#include "data/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

namespace keel::data {
namespace {

/// Weights are fixed-point, with room in 32 bits for an 8-bit value and the bicubic filter's overshoot.
constexpr int kFractionBits = 22;
constexpr std::int32_t kHalf = 1 << (kFractionBits - 1);

std::uint8_t to_byte(std::int32_t sum) { return static_cast<std::uint8_t>(std::clamp(sum >> kFractionBits, 0, 255)); }

double response(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::kBilinear) return std::max(0.0, 1 - x);
  if (x < 1) return (((1.5 * x) - 2.5) * x * x) + 1;  // Keys' cubic with a = -0.5
  return x < 2 ? (((((-0.5 * x) + 2.5) * x) - 4) * x) + 2 : 0;
}

/// Along one axis, the inputs that each output reads, and their weights.
class Taps {
 public:
  /// For the outputs [first, first + count) of `outputs`.
  Taps(Filter filter, std::int64_t inputs, std::int64_t outputs, std::int64_t first, std::int64_t count) {
    const double scale = static_cast<double>(inputs) / static_cast<double>(outputs);
    const double stretch = std::max(scale, 1.0);
    const double reach = (filter == Filter::kBilinear ? 1 : 2) * stretch;
    std::vector<double> exact;
    for (std::int64_t output = first; output < first + count; ++output) {
      const double centre = (static_cast<double>(output) + 0.5) * scale;
      const std::int64_t begin = std::max<std::int64_t>(0, std::llround(centre - reach));
      const std::int64_t end = std::min<std::int64_t>(inputs, std::llround(centre + reach));
      exact.clear();
      for (std::int64_t i = begin; i < end; ++i) {
        exact.push_back(response(filter, (static_cast<double>(i) + 0.5 - centre) / stretch));
      }
      const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
      for (const double weight : exact) {
        weights_.push_back(static_cast<std::int32_t>(std::lround(weight / total * (1 << kFractionBits))));
      }
      begins_.push_back(begin);
      bounds_.push_back(weights_.size());
    }
  }

  [[nodiscard]] std::int64_t begin(std::int64_t output) const { return begins_[output]; }
  [[nodiscard]] std::int64_t end(std::int64_t output) const { return begin(output) + std::ssize(weights(output)); }
  [[nodiscard]] std::span<const std::int32_t> weights(std::int64_t output) const {
    return {weights_.data() + bounds_[output], bounds_[output + 1] - bounds_[output]};
  }

 private:
  std::vector<std::int64_t> begins_;
  std::vector<std::size_t> bounds_{0};
  std::vector<std::int32_t> weights_;
};

void resize_row(const std::uint8_t* row, const Taps& taps, std::int64_t width, std::uint8_t* out) {
  for (std::int64_t x = 0; x < width; ++x) {
    std::array sums{kHalf, kHalf, kHalf};
    const std::uint8_t* pixel = row + (taps.begin(x) * kChannels);
    for (const std::int32_t weight : taps.weights(x)) {
      for (std::int32_t& sum : sums) sum += weight * *pixel++;
    }
    out = std::ranges::transform(sums, out, to_byte).out;
  }
}

Image crop(const Image& image, const Box& box) {
  Image out(box.size);
  for (std::int64_t y = 0; y < box.size.height; ++y) {
    std::copy_n(image.at(box.top + y, box.left), box.size.width * kChannels, out.at(y));
  }
  return out;
}

}  // namespace

Image resize(const Image& image, const Box& from, ImageSize size, const Box& window, Filter filter) {
  if (from.size == size) {
    return crop(image, {.top = from.top + window.top, .left = from.left + window.left, .size = window.size});
  }
  const auto [height, width] = window.size;
  const Taps across(filter, from.size.width, size.width, window.left, width);
  const Taps down(filter, from.size.height, size.height, window.top, height);

  const std::int64_t first_row = down.begin(0);
  Image narrow({.height = down.end(height - 1) - first_row, .width = width});
  for (std::int64_t y = 0; y < narrow.size.height; ++y) {
    resize_row(image.at(from.top + first_row + y, from.left), across, width, narrow.at(y));
  }

  Image out(window.size);
  std::vector<std::int32_t> sums(width * kChannels);
  for (std::int64_t y = 0; y < height; ++y) {
    std::ranges::fill(sums, kHalf);
    const std::uint8_t* value = narrow.at(down.begin(y) - first_row);
    for (const std::int32_t weight : down.weights(y)) {
      for (std::int32_t& sum : sums) sum += weight * *value++;
    }
    std::ranges::transform(sums, out.at(y), to_byte);
  }
  return out;
}

}  // namespace keel::data
