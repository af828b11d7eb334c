// Images with transparency, or with more than 8 bits.
#include "data/codecs/raster.h"

#include <limits>
#include <numeric>

#include "data/codecs/decode.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/raw_images.h"

namespace keel::test {
namespace {

using data::Levels;
using testing::ElementsAre;

constexpr ImageSize kThreePixels{.height = 1, .width = 3};

std::vector<int> reds_of(const std::string& file, const data::DecodeOptions& options = {}) {
  const data::Image image = data::LazyImage(file, "x", options).pixels();
  std::vector<int> reds;
  for (std::size_t i = 0; i < image.pixels.size(); i += data::kChannels) reds.push_back(image.pixels[i]);
  return reds;
}

data::DecodeOptions from_to(double black, double white) { return {.levels = Levels{.black = black, .white = white}}; }

TEST(Raster, BlendsAPngOfAnyKindOntoMidGrey) {
  // 255 at an alpha of a fifth is 51 + 0.8 x 128.
  const auto expected = ElementsAre(0, 153, 128);
  EXPECT_THAT(reds_of(png_file(kThreePixels, 8, {0, 255, 255, 51, 9, 0})), expected);
  EXPECT_THAT(reds_of(png_file(kThreePixels, 8, {0, 1, 2, 255, 255, 1, 2, 51, 9, 1, 2, 0})), expected);
  const std::string deep = png_file(kThreePixels, 16, {0, 65535, 65535, 13107, 2313, 0});
  EXPECT_THAT(reds_of(deep), expected);
  EXPECT_THAT(reds_of(deep, {.blends_alpha = false}), ElementsAre(0, 255, 9));
}

TEST(Raster, BlendsATiffWhetherOrNotItsColoursAreMultipliedByAlpha) {
  skip_without_opencv();
  const std::vector<std::uint8_t> straight{0, 0, 0, 255, 255, 0, 0, 51, 9, 0, 0, 0};
  const std::vector<std::uint8_t> multiplied{0, 0, 0, 255, 51, 0, 0, 51, 0, 0, 0, 0};
  const std::vector<float> floats{0, 0, 0, 1, 1, 0, 0, 0.2, 0.5, 0, 0, 0};
  const auto expected = ElementsAre(0, 153, 128);
  EXPECT_THAT(reds_of(tiff_of(kThreePixels, straight, {{262, 2}, {338, 2}})), expected);
  EXPECT_THAT(reds_of(tiff_of(kThreePixels, straight, {{262, 2}})), expected);
  EXPECT_THAT(reds_of(tiff_of(kThreePixels, multiplied, {{262, 2}, {338, 1}})), expected);
  EXPECT_THAT(reds_of(tiff_of(kThreePixels, floats, {{262, 2}, {338, 2}})), expected);
  EXPECT_THAT(reds_of(tiff_of(kThreePixels, straight, {{262, 2}, {338, 0}})), ElementsAre(0, 255, 9));  // another band
}

TEST(Raster, MapsItsLevelsToBlackAndWhiteInEveryType) {
  const auto expected = ElementsAre(0, 51, 255);
  EXPECT_THAT(reds_of(png_file(kThreePixels, 16, {7, 1200, 9000}), from_to(1000, 2000)), expected);
  skip_without_opencv();
  EXPECT_THAT(reds_of("P2 3 1 4095\n0 819 4095\n"), expected);
  EXPECT_THAT(reds_of(tiff_of<std::int16_t>(kThreePixels, {-1000, -600, 1000})), expected);
  EXPECT_THAT(reds_of(tiff_of<std::int32_t>(kThreePixels, {900000, 902000, 910000})), expected);
  EXPECT_THAT(reds_of(tiff_of<float>(kThreePixels, {std::numeric_limits<float>::quiet_NaN(), 0.2, 1})), expected);
  EXPECT_THAT(reds_of(tiff_of<std::uint16_t>(kThreePixels, {2000, 1800, 1000}, {{262, 0}})), expected);  // 0 is white
}

TEST(Raster, OfATiffIsTurnedByItsOwnOrientation) {
  skip_without_opencv();
  const std::string file = tiff_of<float>(kThreePixels, {0, 0.2, 1}, {{274, 8}});
  EXPECT_EQ(data::LazyImage(file, "x").size(), (ImageSize{.height = 3, .width = 1}));
  EXPECT_THAT(reds_of(file), ElementsAre(255, 51, 0));
}

TEST(Raster, IsRefusedWhereItWouldComeOutWrong) {
  skip_without_opencv();
  const auto refusal = [](const std::string& file, const data::DecodeOptions& options = {}) {
    return error_of([&] { reds_of(file, options); });
  };
  const std::string bands = tiff_of<std::uint16_t>(kThreePixels, {0, 1, 2, 2000, 1, 2, 4000, 1, 2});
  EXPECT_THAT(refusal(bands), says("full depth Keel cannot read"));
  EXPECT_THAT(reds_of(bands, from_to(0, 65535)), ElementsAre(0, 7, 15));
  EXPECT_THAT(refusal(tiff_of<std::uint8_t>(kThreePixels, {0, 255, 0, 0, 0, 255}, {{338, 2}})),
              says("alpha Keel cannot read", "data.alpha=ignore"));
  EXPECT_THAT(refusal(tiff_of<float>(kThreePixels, {0, 0.2, 1}), from_to(0, 4095)),
              says("floating-point values on another scale than data.levels"));
  EXPECT_THAT(refusal(png_file(kThreePixels, 16, {7, 1200, 4000}), from_to(0, 1)), says("integers on another scale"));
}

TEST(ValueRange, LeavesOutHotPixelsAndMissingDataButNotAFewPixelsOnAFlatGround) {
  const auto range_of = [](const std::vector<float>& values) {
    return data::value_range({.size = {.height = 40, .width = 50}, .samples = values}).value_or(Levels());
  };
  std::vector<float> values(2000);
  values[7] = 300;
  EXPECT_EQ(range_of(values), (Levels{.black = 0, .white = 300}));
  std::iota(values.begin(), values.end(), 0.0F);
  std::fill_n(values.begin(), 500, -9999);
  values.back() = 65535;
  EXPECT_EQ(range_of(values), (Levels{.black = 501, .white = 1998}));
}

TEST(LevelsFor, AreAWholeDepthOnlyIfTheValuesFillHalfOfIt) {
  EXPECT_EQ(data::levels_for({.black = 256, .white = 3800}), (Levels{.black = 0, .white = 4095}));
  EXPECT_EQ(data::levels_for({.black = 0.1, .white = 0.9}), (Levels{.black = 0, .white = 1}));
  EXPECT_EQ(data::levels_for({.black = 9, .white = 60000}), data::kSixteenBits);
  for (const Levels own : {Levels{29000, 31000}, Levels{-1000, 3000}, Levels{0, 0.01}}) {
    EXPECT_EQ(data::levels_for(own), own);
  }
}

}  // namespace
}  // namespace keel::test
