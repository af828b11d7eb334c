// Erasing and mixing: their draws against the recipe's formulas, and their effect on the batch.
#include "data/transforms/device_transform.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <set>

#include "data/loader.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

constexpr ImageSize kOblong{.height = 100, .width = 160};
constexpr int kManyDraws = 20000;

double share_of_oblong(const data::Box& box) {
  EXPECT_TRUE(box.top >= 0 && box.top + box.size.height <= kOblong.height && box.left >= 0 &&
              box.left + box.size.width <= kOblong.width);
  return static_cast<double>(box.size.height * box.size.width) / static_cast<double>(kOblong.height * kOblong.width);
}

// The tolerances are four standard errors or more.
TEST(Mixup, DrawsItsShareFromBeta) {
  for (const double alpha : {1e-320, 0.2, 0.8, 1.0, 8.0}) {
    std::vector<double> shares(kManyDraws);
    for (int i = 0; i < kManyDraws; ++i) {
      shares[i] = data::draw_mix(kOblong, {.mixup = alpha, .cutmix = 0}, i).partner_share;
    }
    const at::Tensor all = at::tensor(shares, at::kDouble);
    EXPECT_NEAR(all.mean().item<double>(), 0.5, 0.015) << alpha;
    EXPECT_NEAR(all.var().item<double>() * 4 * ((2 * alpha) + 1), 1, 0.04) << alpha;
  }
}

TEST(CutMix, IsChosenByItsChanceAndTheTargetFollowsTheBox) {
  int mixed = 0, cut = 0;
  for (int i = 0; i < kManyDraws; ++i) {
    const data::Mix mix = data::draw_mix(kOblong, {.mix_chance = 0.6, .cutmix_chance = 0.25}, i);
    mixed += mix == data::Mix() ? 0 : 1;
    if (!mix.box) continue;
    ++cut;
    ASSERT_DOUBLE_EQ(mix.partner_share, share_of_oblong(*mix.box));
  }
  EXPECT_NEAR(mixed, 0.6 * kManyDraws, 300);
  EXPECT_NEAR(cut, 0.15 * kManyDraws, 220);
}

TEST(CutMix, CoversTheExpectedAreaOnceClipped) {
  double sum = 0;
  for (int i = 0; i < kManyDraws; ++i) sum += data::draw_mix({1000, 1000}, {.mixup = 0}, i).partner_share;
  // A side of share s keeps s - s^2/4 on average, and s^2 is uniform.
  EXPECT_NEAR(sum / kManyDraws, (1.0 / 2) - (1.0 / 5) + (1.0 / 48), 0.007);
}

TEST(CutMix, WithGivenSidesStaysInsideAndNeedsNoAlpha) {
  std::set<std::int64_t> heights;
  for (int i = 0; i < 2000; ++i) {
    const AugmentSettings augment{.mixup = 0, .cutmix = 0, .cutmix_sides = {0.2, 0.8}};
    const data::Box box = data::draw_mix(kOblong, augment, i).box.value_or(data::Box());
    ASSERT_GT(share_of_oblong(box), 0);
    heights.insert(box.size.height);
    ASSERT_LE(data::draw_mix({1, 2}, augment, i).partner_share, 1);
  }
  EXPECT_EQ(*heights.begin(), 20);
  EXPECT_EQ(*heights.rbegin(), 79);
}

TEST(Erasing, TakesItsShareOfImagesAndOfEach) {
  for (const std::int64_t count : {1, 3}) {
    int erased = 0;
    for (int i = 0; i < kManyDraws; ++i) {
      const auto boxes = data::draw_erasures(kOblong, {.erase_mode = "const", .erase_count = count}, i);
      if (boxes.empty()) continue;
      ++erased;
      ASSERT_EQ(std::ssize(boxes), count);
      for (const auto& [box, values] : boxes) {
        const double share = share_of_oblong(box) * static_cast<double>(count);
        ASSERT_TRUE(share > 0.017 && share < 0.345) << share;
      }
    }
    EXPECT_NEAR(erased, 0.25 * kManyDraws, 250);
  }
  EXPECT_TRUE(data::draw_erasures(kOblong, {.enabled = false, .erase = 1}, 0).empty());
  EXPECT_TRUE(data::draw_erasures({1, 1}, {.erase = 1}, 0).empty());
}

TEST(Erasing, FillsWithUnitNoiseOneColourOrZero) {
  const auto fill = [](const char* mode) {
    const auto erasures = data::draw_erasures({1000, 1000}, {.erase = 1, .erase_mode = mode}, 5);
    return at::tensor(erasures.at(0).values).view({3, -1});
  };
  const at::Tensor noise = fill("pixel").flatten();
  EXPECT_NEAR(noise.mean().item<double>(), 0, 0.02);
  EXPECT_NEAR(noise.pow(2).mean().item<double>(), 1, 0.03);
  EXPECT_NEAR(noise.pow(4).mean().item<double>(), 3, 0.2);
  EXPECT_NEAR(noise.slice(0, 1).mul(noise.slice(0, 0, -1)).mean().item<double>(), 0, 0.02);
  const at::Tensor colour = fill("rand");
  EXPECT_TRUE(colour.amin(1).equal(colour.amax(1)));
  EXPECT_GT(colour.std().item<double>(), 0);
  EXPECT_EQ(fill("const").count_nonzero().item<std::int64_t>(), 0);
}

at::Tensor inside(const at::Tensor& image, const data::Box& box) {
  return image.narrow(1, box.top, box.size.height).narrow(2, box.left, box.size.width);
}

/// The recipe, one image at a time.
at::Tensor transformed_one_by_one(const data::LoadedBatch& batch) {
  const at::Tensor scaled = batch.pixels.to(at::kFloat).div(255);
  const at::Tensor unmixed =
      ((scaled - at::tensor({0.485F, 0.456F, 0.406F})) / at::tensor({0.229F, 0.224F, 0.225F})).permute({0, 3, 1, 2});
  for (std::int64_t row = 0; row < unmixed.size(0); ++row) {
    for (const auto& [box, values] : batch.erasures.at(row)) {
      inside(unmixed[row], box).copy_(at::tensor(values).view({3, box.size.height, box.size.width}));
    }
  }
  at::Tensor images = unmixed.narrow(0, 0, batch.size()).clone();
  for (std::int64_t row = 0; row < std::ssize(batch.partners); ++row) {
    const auto& [other, mix] = batch.partners[row];
    if (mix.box) {
      inside(images[row], *mix.box).copy_(inside(unmixed[other], *mix.box));
    } else {
      images[row].mul_(1 - mix.partner_share).add_(unmixed[other], mix.partner_share);
    }
  }
  return images;
}

TEST(DeviceTransform, NormalisesThenErasesThenMixesByBothRoutes) {
  const Settings settings{.model = {.image_size = {.height = 21, .width = 37}},
                          .augment = {.erase = 0.6, .erase_count = 2, .mix_chance = 0.7, .mix_mode = "elem"},
                          .train = {.batch_size = 7}};
  const data::Sampler sampler(50, settings);
  const auto sample_batch = [&](std::int64_t update) {
    return sampler.sample_batch(update, {update % 3, 3 + (update % 5)});
  };
  data::Loader loader(
      data::Loader::Job::for_training(data::synthetic_images(50, {40, 50}, 5), settings, 60, sample_batch), 0);
  const data::DeviceTransform transform(settings.data, c10::kCPU);
  while (!loader.done()) {
    const data::LoadedBatch batch = loader.next();
    const at::Tensor expected = transformed_one_by_one(batch);
    ASSERT_TRUE(is_near(transform(batch), expected, 1e-6));  // a few roundings of fp32
    ASSERT_TRUE(is_near(transform.on_gpu(batch), expected, 1e-6));
    const data::LoadedBatch plain{.pixels = batch.pixels};
    ASSERT_TRUE(transform(plain).equal(transform.on_gpu(plain)));
  }
}

}  // namespace
}  // namespace keel::test
