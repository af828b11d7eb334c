#include "distill/masks.h"

#include <ATen/ops/arange.h>
#include <gmock/gmock.h>

#include <map>
#include <set>

namespace keel::test {
namespace {

constexpr Grid kHundredPatches{10, 10};

Settings masking(std::int64_t batch, double share, std::array<double, 2> ratio) {
  return {.train = {.batch_size = batch}, .distill = {.teacher = "teacher", .mask_share = share, .mask_ratio = ratio}};
}

distill::Masks masks_of(const Settings& settings, std::int64_t begin, std::int64_t end, std::uint64_t seed = 7) {
  return distill::Masker(settings, kHundredPatches)({.places = at::arange(begin, end), .update_seed = seed});
}

TEST(Masker, HidesTheStatedShareOfTheStatedImages) {
  const distill::Masks masks = masks_of(masking(10, 0.35, {0.29, 0.29}), 0, 10);
  ASSERT_EQ(masks.images.size(), 3U);
  EXPECT_EQ(masks.in_update, 3 * 29);
  for (const distill::Masks::Image& image : masks.images) {
    const std::set<std::int64_t> distinct(image.patches.begin(), image.patches.end());
    EXPECT_EQ(distinct.size(), 29U);
    EXPECT_THAT(distinct, testing::Each(testing::AllOf(testing::Ge(0), testing::Lt(100))));
  }
  EXPECT_NE(masks.images[0].patches, masks.images[1].patches);
}

TEST(Masker, DrawsEachRatioFromItsOwnPartOfTheRangeAndEveryPatchAsOften) {
  std::vector<int> hidden(100);
  std::set<std::size_t> first_counts;
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    const distill::Masks masks = masks_of(masking(8, 0.5, {0.1, 0.5}), 0, 8, seed);
    ASSERT_EQ(masks.images.size(), 4U);
    for (std::size_t i = 0; i < 4; ++i) {
      EXPECT_EQ(masks.images[i].patches.size() / 10, i + 1);
      for (const std::int64_t patch : masks.images[i].patches) ++hidden[patch];
    }
    first_counts.insert(masks.images[0].patches.size());
  }
  EXPECT_EQ(first_counts.size(), 10U);
  // 2,000 images with 29.5 patches each on average; the deviation is 20.
  EXPECT_THAT(hidden, testing::Each(testing::AllOf(testing::Gt(500), testing::Lt(680))));
}

TEST(Masker, GivesTheSameMasksHoweverTheBatchIsSplit) {
  const Settings settings = masking(11, 0.4, {0, 0.6});
  const auto by_place = [&](std::int64_t step) {
    std::map<std::int64_t, std::vector<std::int64_t>> found;
    std::int64_t patches = 0, stated = 0;
    for (std::int64_t first = 0; first < 11; first += step) {
      const distill::Masks masks = masks_of(settings, first, std::min<std::int64_t>(first + step, 11));
      for (const auto& image : masks.images) patches += std::ssize(found[first + image.row] = image.patches);
      stated = masks.in_update;
    }
    EXPECT_EQ(patches, stated);
    return found;
  };
  for (const std::int64_t step : {1, 2, 5}) EXPECT_EQ(by_place(step), by_place(11));
}

TEST(Masker, IsOffWhereNoPatchCouldBeMasked) {
  EXPECT_EQ(distill::Masker(masking(1, 0.5, {0.5, 0.5}), kHundredPatches).masked_images(), 0);
  EXPECT_EQ(distill::Masker(masking(8, 0.5, {0, 0.009}), kHundredPatches).masked_images(), 0);
  EXPECT_EQ(distill::Masker(masking(8, 1, {0, 0.01}), kHundredPatches).masked_images(), 8);
}

}  // namespace
}  // namespace keel::test
