#include "data/transforms/transform.h"

#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/_upsample_bilinear2d_aa.h>
#include <ATen/ops/from_blob.h>
#include <spdlog/fmt/fmt.h>

#include <set>

#include "config/config.h"
#include "support/images.h"

namespace keel::test {
namespace {

using data::Filter;
using data::Image;
using data::Transform;

Settings with(const std::vector<std::string>& overrides) { return config::Config({}, overrides).settings(); }

Transform without_ops(std::vector<std::string> overrides) {
  overrides.insert(overrides.end(), {"augment.rand_augment=none", "augment.color_jitter=0"});
  return Transform::for_training(with(overrides));
}

/// [1, 3, height, width]
at::Tensor planes_of(Image image) {
  return at::from_blob(image.pixels.data(), {1, image.size.height, image.size.width, 3}, at::kByte)
      .permute({0, 3, 1, 2})
      .to(at::kFloat);
}

/// Pillow's method in floating point: across, then down, with 8 bits in between.
at::Tensor like_pillow(at::Tensor planes, ImageSize size, Filter filter) {
  for (const std::int64_t height : {planes.size(2), size.height}) {
    planes = filter == Filter::kBicubic ? at::_upsample_bicubic2d_aa(planes, {height, size.width}, false)
                                        : at::_upsample_bilinear2d_aa(planes, {height, size.width}, false);
    planes = planes.round().clamp(0, 255);
  }
  return planes;
}

/// Within one grey level, but for the rare pixel where both passes round the other way.
void expect_pixels(const Image& actual, const at::Tensor& expected) {
  const at::Tensor difference = planes_of(actual).sub(expected).abs();
  EXPECT_LE(difference.max().item<float>(), 2);
  EXPECT_LE(difference.gt(1).sum().item<std::int64_t>(), difference.numel() / 1000);
}

TEST(Resize, IsAntiAliasedLikePillowWhenItShrinksAndWhenItEnlarges) {
  const Image image = noise_image({.height = 75, .width = 125}, 1);
  for (const Filter filter : {Filter::kBilinear, Filter::kBicubic}) {
    for (const auto& [height, width] : {std::pair{64, 64}, {9, 200}, {160, 125}, {2, 3}}) {
      const ImageSize size{.height = height, .width = width};
      expect_pixels(data::resize(image, {.size = image.size}, size, {.size = size}, filter),
                    like_pillow(planes_of(image), size, filter));
    }
  }
}

TEST(Resize, ReadsNothingOutsideItsCrop) {
  const Image image = noise_image({.height = 50, .width = 60}, 1);
  const ImageSize size{.height = 16, .width = 48};
  const data::Box crop{.top = 5, .left = 20, .size = {.height = 30, .width = 25}};
  expect_pixels(data::resize(image, crop, size, {.size = size}, Filter::kBicubic),
                like_pillow(planes_of(image).narrow(2, 5, 30).narrow(3, 20, 25), size, Filter::kBicubic));
}

TEST(EvaluationTransform, ResizesTheShorterSideAndTakesTheCentre) {
  const Image image = noise_image({.height = 375, .width = 500}, 1);
  const at::Tensor resized = like_pillow(planes_of(image), {.height = 256, .width = 341}, Filter::kBicubic);
  expect_pixels(Transform::for_evaluation({})(image, 0), resized.narrow(2, 16, 224).narrow(3, 58, 224));
}

TEST(EvaluationTransform, StretchesTheWholeImageWhenAskedTo) {
  const Image image = noise_image({.height = 90, .width = 200}, 1);
  const Settings settings = with({"model.image_size=48", "data.fit=stretch", "data.crop_ratio=0.75"});
  const at::Tensor resized = like_pillow(planes_of(image), {.height = 64, .width = 64}, Filter::kBicubic);
  expect_pixels(Transform::for_evaluation(settings)(image, 0), resized.narrow(2, 8, 48).narrow(3, 8, 48));
}

TEST(EvaluationTransform, LeavesAnImageOfTheModelsSizeAloneAtRatioOne) {
  const Image image = noise_image({.height = 40, .width = 56}, 1);
  const Settings settings = with({"model.image_size=40,56", "data.crop_ratio=1", "augment.enabled=false"});
  EXPECT_EQ(Transform::for_evaluation(settings)(image, 0), image);
  EXPECT_EQ(Transform::for_training(settings)(image, 7), image);
}

TEST(Transforms, GiveTheModelsSizeForAnyImage) {
  for (const std::string size : {"model.image_size=3,5", "model.image_size=48,36"}) {
    const Settings settings = with({size, "data.interpolation=random"});
    for (const auto& [height, width] : {std::pair{1, 1}, {1, 900}, {700, 2}, {37, 41}}) {
      const Image image = noise_image({.height = height, .width = width}, 1);
      EXPECT_EQ(Transform::for_evaluation(settings)(image, 0).size, settings.model.image_size);
      for (std::uint64_t seed = 0; seed < 50; ++seed) {
        EXPECT_EQ(Transform::for_training(settings)(image, seed).size, settings.model.image_size);
      }
    }
  }
}

TEST(TrainingTransform, FlipsHalfTheImages) {
  const Image image = noise_image({.height = 40, .width = 40}, 1);
  const auto transform = without_ops({"model.image_size=40", "augment.crop_area=1,1", "augment.crop_aspect=1,1"});
  int flipped = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    const Image out = transform(image, seed);
    if (out == image) continue;
    ++flipped;
    EXPECT_TRUE(planes_of(out).equal(planes_of(image).flip(3)));
  }
  EXPECT_NEAR(flipped, 200, 40);
}

TEST(TrainingTransform, ShiftsASmallImageInEveryDirection) {
  const Image image = noise_image({.height = 8, .width = 8}, 1);
  const auto transform = without_ops({"model.image_size=8", "augment.pad=1", "augment.flip=0"});
  std::set<std::uint32_t> centres;
  std::set<std::uint32_t> neighbours;
  const auto colour = [](const std::uint8_t* pixel) { return (pixel[0] * 65536U) + (pixel[1] * 256U) + pixel[2]; };
  for (std::int64_t i = 0; i < 200; ++i) {
    centres.insert(colour(transform(image, i).at(4, 4)));
    neighbours.insert(colour(image.at(3 + (i % 3), 3 + (i / 3 % 3))));
  }
  EXPECT_EQ(centres, neighbours);
}

TEST(EvaluationTransform, TurnsAFineCheckerboardGrey) {
  Image board({.height = 500, .width = 500});
  for (std::size_t i = 0; i < board.pixels.size(); ++i) board.pixels[i] = ((i / 3) + (i / 1500)) % 2 == 0 ? 0 : 255;
  const Image out = Transform::for_evaluation({})(board, 0);
  EXPECT_LE(planes_of(out).sub(127.5).abs().max().item<float>(), 1.5);
}

TEST(RandomCrop, StaysInsideAndHasTheMeanAreaOfTorchvisions) {
  constexpr int kDraws = 20000;
  Random random(Purpose::kAugment, 0);
  double area = 0;
  for (int i = 0; i < kDraws; ++i) {
    const auto [top, left, size] = data::random_crop({.height = 375, .width = 500}, {}, random);
    ASSERT_TRUE(top >= 0 && left >= 0 && top + size.height <= 375 && left + size.width <= 500);
    const double aspect = static_cast<double>(size.width) / static_cast<double>(size.height);
    ASSERT_TRUE(aspect > 0.74 && aspect < 1.35) << aspect;
    area += static_cast<double>(size.height * size.width) / (375 * 500);
  }
  EXPECT_NEAR(area / kDraws, 0.433, 0.007);  // of 200,000 draws of RandomResizedCrop.get_params
}

TEST(ReducedTransform, ShowsWhatTheFullSizeShowsInFewerPixels) {
  const Image smooth =
      data::resize(noise_image({6, 7}, 1), {.size = {6, 7}}, {120, 140}, {.size = {120, 140}}, Filter::kBicubic);
  for (const ImageSize full : {ImageSize{28, 28}, ImageSize{56, 84}}) {
    for (const std::string augments : {"true", "false"}) {
      const Transform transform =
          without_ops({fmt::format("model.image_size={}x{}", full.height, full.width), "augment.enabled=" + augments});
      const ImageSize half{full.height / 2, full.width / 2};
      for (std::uint64_t seed = 0; seed < 5; ++seed) {
        const at::Tensor expected = like_pillow(planes_of(transform(smooth, seed)), half, Filter::kBicubic);
        const at::Tensor reduced = planes_of(transform.reduced(half, 1)(smooth, seed));
        // A centre crop may move by half a pixel. Another crop, shift or flip differs by tens of levels.
        EXPECT_LT(reduced.sub(expected).abs().mean().item<double>(), augments == "true" ? 1 : 6) << full.height;
      }
    }
  }
}

TEST(ReducedTransform, ScalesRandAugmentsMagnitudeWhereLessMeansWeaker) {
  const Image image = noise_image({50, 50}, 1);
  const auto under = [](const std::string& policy) {
    return Transform::for_training(with({"model.image_size=40", "augment.rand_augment=" + policy}));
  };
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    EXPECT_EQ(under("rand-m8-inc1").reduced({40, 40}, 0.25)(image, seed), under("rand-m2-inc1")(image, seed));
    EXPECT_EQ(under("rand-m8").reduced({40, 40}, 0.25)(image, seed), under("rand-m8")(image, seed));
  }
}

}  // namespace
}  // namespace keel::test
