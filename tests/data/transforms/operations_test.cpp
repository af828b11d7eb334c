#include "data/transforms/rand_augment.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "data/transforms/simd/pixel_loops.h"
#include "kernels/cpu/targets.h"
#include "support/images.h"

namespace keel::test {
namespace {

using data::Operation;

constexpr data::Colour kTestFill{124, 116, 104};

class Operations : public testing::Test {
 protected:
  /// A value before it is clipped and truncated, by row, column and channel.
  using Formula = std::function<double(std::int64_t, std::int64_t, int)>;

  /// The edge is repeated.
  [[nodiscard]] double at(std::int64_t y, std::int64_t x, int c) const {
    return image.at(std::clamp<std::int64_t>(y, 0, image.size.height - 1),
                    std::clamp<std::int64_t>(x, 0, image.size.width - 1))[c];
  }

  [[nodiscard]] double grey(std::int64_t y, std::int64_t x) const {
    return std::round((0.299 * at(y, x, 0)) + (0.587 * at(y, x, 1)) + (0.114 * at(y, x, 2)));
  }

  /// With a tolerance of one level, at most one value in 20 may use it: more would be a bias, not rounding.
  void expect(const data::AugmentOp& op, int tolerance, const Formula& formula) const {
    SCOPED_TRACE(std::string(data::kOperationNames.at(static_cast<int>(op.operation))) + " at " +
                 std::to_string(op.argument));
    const data::Image out = data::apply_op(image, op, kTestFill);
    ASSERT_EQ(out.size, image.size);
    std::int64_t unequal = 0;
    for (std::int64_t i = 0; i < std::ssize(out.pixels); ++i) {
      const double exact = formula(i / 3 / image.size.width, i / 3 % image.size.width, static_cast<int>(i % 3));
      const double expected = std::floor(std::clamp(exact + 1e-9, 0.0, 255.0));
      ASSERT_NEAR(out.pixels[i], expected, tolerance) << "value " << i;
      unequal += out.pixels[i] != expected ? 1 : 0;
    }
    EXPECT_LE(unequal, 2 + (std::ssize(out.pixels) / 20));
  }

  void expect_levels(const data::AugmentOp& op, const std::function<double(double)>& formula) const {
    expect(op, 0, [&](auto y, auto x, int c) { return formula(at(y, x, c)); });
  }

  void expect_blend(Operation operation, const Formula& base) const {
    for (const double factor : {0.0, 0.137, 1.0, 1.813}) {
      expect({operation, factor}, 1,
             [&](auto y, auto x, int c) { return base(y, x, c) + (factor * (at(y, x, c) - base(y, x, c))); });
    }
  }

  /// `source` maps an output's point (x, y) to the input's.
  void expect_sampled(Operation operation, double argument,
                      const std::function<std::pair<double, double>(double, double)>& source) const {
    for (const data::Filter filter : {data::Filter::kBilinear, data::Filter::kBicubic}) {
      const auto weight = [&](double distance) {
        const double d = std::abs(distance);
        if (filter == data::Filter::kBilinear) return std::max(0.0, 1 - d);
        return d < 1 ? ((d - 2) * d * d) + 1 : ((((5 - d) * d) - 8) * d) + 4;  // Keys' cubic with a = -1
      };
      expect({operation, argument, filter}, 1, [&](auto y, auto x, int c) -> double {
        const auto [u, v] = source(x + 0.5, y + 0.5);
        if (u < 0 || v < 0 || u >= image.size.width || v >= image.size.height) return kTestFill.at(c);
        double sum = 0;
        for (int i = 0; i < 16; ++i) {
          const double row = std::floor(v - 1.5) + (i >> 2), column = std::floor(u - 1.5) + (i & 3);
          sum += weight(row + 0.5 - v) * weight(column + 0.5 - u) * at(std::llround(row), std::llround(column), c);
        }
        return sum;
      });
    }
  }

  [[nodiscard]] std::vector<double> sorted_channel(int c) const {
    std::vector<double> values(image.pixels.size() / 3);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = image.pixels[(3 * i) + c];
    std::ranges::sort(values);
    return values;
  }

  /// Red spans 30 to 157, green is skewed towards black, and blue is constant.
  void dull() {
    for (std::size_t i = 0; i < image.pixels.size(); i += 3) {
      image.pixels[i] = 30 + (image.pixels[i] / 2);
      image.pixels[i + 1] = image.pixels[i + 1] * image.pixels[i + 2] / 255;
      image.pixels[i + 2] = 77;
    }
  }

  data::Image image = noise_image({.height = 37, .width = 50}, 1);
};

TEST_F(Operations, InvertPosterizeAndSolarizeMapEachLevel) {
  expect_levels({Operation::kInvert}, [](double x) { return 255 - x; });
  for (const double bits : {-2, 0, 1, 4, 8, 12}) {
    const double step = std::exp2(8 - std::min(bits, 8.0));
    expect_levels({Operation::kPosterize, bits}, [&](double x) { return step * std::floor(x / step); });
  }
  for (const double threshold : {0, 26, 256}) {
    expect_levels({Operation::kSolarize, threshold}, [&](double x) { return x >= threshold ? 255 - x : x; });
  }
  for (const double added : {0, 99, 128}) {
    expect_levels({Operation::kSolarizeAdd, added}, [&](double x) { return x < 128 ? x + added : x; });
  }
}

TEST_F(Operations, AutoContrastStretchesEachChannelThatIsNotConstant) {
  dull();
  const std::array sorted{sorted_channel(0), sorted_channel(1), sorted_channel(2)};
  expect({Operation::kAutoContrast}, 1, [&](auto y, auto x, int c) {
    const double low = sorted.at(c).front(), high = sorted.at(c).back();
    return low == high ? low : (at(y, x, c) - low) * 255 / (high - low);
  });
}

TEST_F(Operations, EqualizeRanksEachChannelThatHasEnoughPixels) {
  dull();
  const std::array sorted{sorted_channel(0), sorted_channel(1), sorted_channel(2)};
  expect({Operation::kEqualize}, 0, [&](auto y, auto x, int c) {
    const auto below = [&](double value) {
      return static_cast<double>(std::ranges::lower_bound(sorted.at(c), value) - sorted.at(c).begin());
    };
    const double step = std::floor(below(sorted.at(c).back()) / 255);
    return step == 0 ? at(y, x, c) : (std::floor(step / 2) + below(at(y, x, c))) / step;
  });
  image = noise_image({.height = 15, .width = 17}, 1);
  expect_levels({Operation::kEqualize}, [](double x) { return x; });
}

TEST_F(Operations, EnhancementsBlendFromGreyTheMeanBlackAndABlur) {
  dull();
  expect_blend(Operation::kColor, [&](auto y, auto x, int) { return grey(y, x); });
  double sum = 0;
  for (std::int64_t y = 0; y < 37; ++y) {
    for (std::int64_t x = 0; x < 50; ++x) sum += grey(y, x);
  }
  expect_blend(Operation::kContrast, [&](auto, auto, int) { return std::round(sum / (37 * 50)); });
  expect_blend(Operation::kBrightness, [](auto, auto, int) { return 0; });
  expect_blend(Operation::kSharpness, [&](auto y, auto x, int c) {
    if (y == 0 || x == 0 || y == 36 || x == 49) return at(y, x, c);
    double around = 4 * at(y, x, c);
    for (int i = 0; i < 9; ++i) around += at(y - 1 + (i / 3), x - 1 + (i % 3), c);
    return std::round(around / 13);
  });
}

TEST_F(Operations, BlurGivesPillowsPixels) {
  image = data::Image({.height = 3, .width = 4});
  for (std::size_t i = 0; i < image.pixels.size(); ++i) image.pixels[i] = static_cast<std::uint8_t>(i * i * 37 % 256);
  const auto blurred = [&](double deviation) {
    return data::apply_op(image, {Operation::kBlur, deviation}, {}).pixels;
  };
  // From ImageFilter.GaussianBlur, whose boxes reach one pixel and two.
  EXPECT_EQ(blurred(0.6), (std::vector<std::uint8_t>{40,  51, 142, 78,  60, 147, 92,  49,  102, 164, 117, 117,
                                                     149, 83, 120, 131, 42, 166, 155, 81,  151, 172, 171, 111,
                                                     87,  86, 161, 90,  89, 134, 66,  159, 49,  105, 77,  30}));
  EXPECT_EQ(blurred(1.7), (std::vector<std::uint8_t>{94, 72, 134, 102, 79, 127, 115, 90, 117, 125, 99,  109,
                                                     96, 77, 133, 103, 84, 124, 113, 93, 111, 121, 101, 101,
                                                     98, 82, 132, 104, 89, 120, 111, 97, 105, 117, 103, 93}));
  EXPECT_EQ(blurred(0), image.pixels);
}

TEST_F(Operations, GeometricOnesSampleAtPixelCentresAndFillTheRest) {
  for (const auto& [rows, columns] : {std::pair{37, 50}, {1, 1}, {2, 9}}) {
    image = noise_image({.height = rows, .width = columns}, 1);
    const double height = rows, width = columns;
    for (const double s : {-0.2713, 0.0, 0.0437, 2.903}) {
      expect_sampled(Operation::kShearX, s, [&](double x, double y) { return std::pair{x + (s * y), y}; });
      expect_sampled(Operation::kShearY, s, [&](double x, double y) { return std::pair{x, y + (s * x)}; });
      expect_sampled(Operation::kTranslateX, s, [&](double x, double y) { return std::pair{x + (s * width), y}; });
      expect_sampled(Operation::kTranslateY, s, [&](double x, double y) { return std::pair{x, y + (s * height)}; });
      expect_sampled(Operation::kRotate, 100 * s, [&](double x, double y) {
        const double angle = 100 * s * std::numbers::pi / 180, dx = x - (width / 2), dy = y - (height / 2);
        return std::pair{(width / 2) + (dx * std::cos(angle)) - (dy * std::sin(angle)),
                         (height / 2) + (dx * std::sin(angle)) + (dy * std::cos(angle))};
      });
    }
  }
}

TEST_F(Operations, RotationIsAnticlockwiseAndKeepsAFlatColour) {
  image = noise_image({.height = 9, .width = 9}, 1);
  expect({Operation::kRotate, 90, data::Filter::kBicubic}, 0, [&](auto y, auto x, int c) { return at(x, 8 - y, c); });
  for (std::int64_t i = 0; i < 81; ++i) std::ranges::copy(kTestFill, image.at(0, i));
  EXPECT_EQ(data::apply_op(image, {Operation::kRotate, 17.3, data::Filter::kBicubic}, kTestFill), image);
}

TEST_F(Operations, AndTheFlipGiveTheSameBitsOnEveryTarget) {
  const auto results = [&] {
    std::vector<data::Image> all{data::mirrored(image)};
    for (int i = 0; i < 4 * std::ssize(data::kOperationNames); ++i) {
      const data::AugmentOp op{static_cast<Operation>(i / 4), i % 4 < 2 ? 0.27 : 1.81,
                               static_cast<data::Filter>(i % 2)};
      all.insert(all.end(), data::apply_op(image, op, kTestFill));
    }
    return all;
  };
  for (const auto& [height, width] : {std::pair{1, 1}, {2, 5}, {7, 6}, {3, 11}, {90, 131}}) {
    image = noise_image({.height = height, .width = width}, 1);
    const std::vector<data::Image> best = results();
    EXPECT_EQ(data::mirrored(best.front()), image);
    for (const auto& target : kernels::cpu::available_targets()) {
      const kernels::cpu::ScopedTarget scope(target);
      EXPECT_TRUE(results() == best) << target.name << ", " << width << " x " << height;
    }
  }
}

}  // namespace
}  // namespace keel::test
