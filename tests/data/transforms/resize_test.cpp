#include "data/transforms/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/random.h"
#include "kernels/cpu/targets.h"
#include "support/images.h"

namespace keel::test {
namespace {

double pillow_response(data::Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == data::Filter::kBilinear) return std::max(0.0, 1 - x);
  if (x < 1) return (((1.5 * x) - 2.5) * x * x) + 1;
  return x < 2 ? (((((-0.5 * x) + 2.5) * x) - 4) * x) + 2 : 0;
}

/// One pass of Pillow's method, with weights of 22 bits. It resizes the rows and makes them columns.
data::Image fixed_point_pass(const data::Image& image, std::int64_t outputs, data::Filter filter) {
  const auto [height, inputs] = image.size;
  const double scale = static_cast<double>(inputs) / static_cast<double>(outputs);
  const double stretch = std::max(scale, 1.0);
  const double reach = (filter == data::Filter::kBilinear ? 1 : 2) * stretch;
  data::Image out({.height = outputs, .width = height});
  for (std::int64_t x = 0; x < outputs; ++x) {
    const double centre = (static_cast<double>(x) + 0.5) * scale;
    const std::int64_t begin = std::max<std::int64_t>(0, std::llround(centre - reach));
    std::vector<double> weights(std::min<std::int64_t>(inputs, std::llround(centre + reach)) - begin);
    for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
      weights[i] = pillow_response(filter, (static_cast<double>(begin + i) + 0.5 - centre) / stretch);
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (std::int64_t value = 0; value < height * 3; ++value) {
      const std::uint8_t* input = image.at(value / 3, begin) + (value % 3);
      std::int64_t sum = 1 << 21;
      for (std::size_t i = 0; i < weights.size(); ++i) {
        sum += std::llround(weights[i] / total * (1 << 22)) * input[3 * i];
      }
      out.at(x)[value] = static_cast<std::uint8_t>(std::clamp<std::int64_t>(sum >> 22, 0, 255));
    }
  }
  return out;
}

TEST(Resize, GivesTheBitsOfPillowsFixedPointMethodOnEveryTarget) {
  Random random(Purpose::kSynthetic, 0);
  const auto any_size = [&](ImageSize most) {
    return ImageSize{.height = 1 + random.below(most.height), .width = 1 + random.below(most.width)};
  };
  const auto any_box = [&](ImageSize whole) {
    if (random.chance(0.5)) return data::Box{.size = whole};
    const ImageSize size = any_size(whole);
    return data::Box{.top = random.below(whole.height - size.height + 1),
                     .left = random.below(whole.width - size.width + 1),
                     .size = size};
  };
  for (int trial = 0; trial < 300; ++trial) {
    const std::int64_t most = trial % 3 == 0 ? 6 : 90;
    data::Image image = noise_image(any_size({.height = most, .width = most}), trial);
    if (trial % 5 == 0) {  // the filter's overshoot is then clipped all over
      for (std::uint8_t& value : image.pixels) value = value < 128 ? 0 : 255;
    }
    const data::Box from = any_box(image.size);
    const ImageSize size = any_size({.height = 70, .width = 70});
    const data::Box window = any_box(size);
    const auto filter = trial % 2 == 0 ? data::Filter::kBicubic : data::Filter::kBilinear;
    const data::Image expected = data::crop(
        fixed_point_pass(fixed_point_pass(data::crop(image, from), size.width, filter), size.height, filter), window);
    for (const auto& target : kernels::cpu::available_targets()) {
      const kernels::cpu::ScopedTarget scope(target);
      ASSERT_TRUE(data::resize(image, from, size, window, filter) == expected) << target.name << ", trial " << trial;
    }
  }
}

}  // namespace
}  // namespace keel::test
