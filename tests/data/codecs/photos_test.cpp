#include "data/codecs/decode.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/mutation.h"

namespace keel::test {
namespace {

/// The files of fixtures/photos, each of which has a PNG of what Pillow or ffmpeg shows for it.
class Photos : public testing::Test {
 protected:
  Photos() {
    if (!KEEL_WITH_PHOTOS) skip_test("this build has no libheif");
    skip_without_opencv();
    for (const auto& entry : list_folder(source_file("tests/fixtures/photos"))) {
      if (entry.path().extension() == ".png") names.push_back(entry.path().stem().string());
    }
  }

  static std::string bytes_of(const std::string& name) { return contents(source_file("tests/fixtures/photos") / name); }
  /// Under a wrong name, since the bytes decide.
  static data::Image read(const std::string& bytes, const data::DecodeOptions& options = {}) {
    return data::LazyImage(bytes, "x.JPG", options).pixels();
  }
  static std::vector<int> differences(const std::string& name, const data::DecodeOptions& options = {}) {
    const data::Image own = read(bytes_of(name), options), expected = read(bytes_of(name + ".png"), options);
    if (own.size != expected.size) return {255};
    std::vector<int> all;
    all.reserve(own.pixels.size());
    for (std::size_t i = 0; i < own.pixels.size(); ++i) all.push_back(std::abs(own.pixels[i] - expected.pixels[i]));
    return all;
  }

  std::vector<std::string> names;
};

TEST_F(Photos, AgreeWithOtherDecodersWithinTwoLevels) {
  ASSERT_GT(names.size(), 50);
  int most = 0;
  for (const std::string& name : names) {
    if (name == "lossy_profile.jxl") continue;
    for (const bool blends : {true, false}) {
      if (!blends && name == "premultiplied.avif") continue;  // whose faint colours are mostly rounding
      const int difference = std::ranges::max(differences(name, {.blends_alpha = blends}));
      EXPECT_LE(difference, 2) << name << (blends ? "" : ", without alpha");
      most = std::max(most, difference);
    }
  }
  RecordProperty("greatest_difference", most);
}

TEST_F(Photos, OfLossyJpegXlHaveTheValuesOfTheirOwnProfileAsAPngHas) {
  std::vector<int> all = differences("lossy_profile.jxl");
  std::ranges::sort(all);
  EXPECT_LE(all.at(all.size() / 2), 2);  // the median, since the compression loses more at the edges
}

TEST_F(Photos, AreTurnedOnceAndUnderExifFalseAsPillowOpensThem) {
  const ImageSize stored{.height = 16, .width = 24}, turned{.height = 24, .width = 16};
  for (const char* name : {"turned7.avif", "turned7.jxl", "turned7.heic"}) {
    EXPECT_EQ(read(bytes_of(name)).size, turned) << name;
    EXPECT_EQ(read(bytes_of(name), {.upright = false}).size, std::string(name).ends_with(".heic") ? turned : stored);
  }
  const data::LazyImage tiles(bytes_of("tiles.heic"), "x");
  const data::Box box{.top = 50, .left = 3, .size = {.height = 30, .width = 65}};
  EXPECT_EQ(tiles.pixels(box), data::crop(tiles.pixels(), box));
}

TEST_F(Photos, OfDeepGreyTakeLevelsInTheirStoredUnits) {
  for (const char* name : {"scan.jp2", "scan.jxl"}) {
    EXPECT_EQ(data::LazyImage(bytes_of(name), "x").depth(), data::Depth::kSixteenBits) << name;
    EXPECT_EQ(std::ranges::max(differences(name, {.levels = data::Levels{.black = 1000, .white = 1255}})), 0) << name;
  }
}

TEST_F(Photos, AreHeldToThePixelLimitBeforeTheyAreDecoded) {
  const std::string sides("\0\0\x3e\x80\0\0\x3a\x98", 8);
  std::string avif = bytes_of("colour.avif"), heic = bytes_of("tiles.heic"), j2k = bytes_of("bare.j2k");
  avif.replace(avif.find("ispe") + 8, 8, sides);
  for (std::size_t at = heic.find("ispe"); at != std::string::npos; at = heic.find("ispe", at + 1)) {
    heic.replace(at + 8, 8, sides);
  }
  j2k.replace(8, 8, sides).replace(24, 8, sides);
  for (const std::string& bytes : {avif, heic, j2k}) {
    EXPECT_THAT(error_of([&] { read(bytes); }), says("x.JPG claims", "16000", "200,000,000")) << bytes.substr(4, 8);
  }
}

TEST_F(Photos, ThatAreCutShortOrDamagedAreRefusedInSilence) {
  const std::string printed = log_of([&] {
    for (const char* name : {"colour.heic", "tiles.heic", "alpha.avif", "alpha.jxl", "subsampled.jp2", "palette.jp2",
                             "bare.j2k", "colour.gif"}) {
      const std::string whole = bytes_of(name);
      for (const std::size_t percent : {5, 50, 90}) {
        EXPECT_THAT(error_of([&] { read(whole.substr(0, whole.size() * percent / 100)); }), says("x.JPG is"))
            << name << ", " << percent << "%";
      }
      for (std::uint64_t seed = 0; seed < 60; ++seed) {
        error_of([&] {
          const data::LazyImage image(mutated(whole, seed, "\x01\x02\x08\xff"), "x");
          if (image.size().height * image.size().width > 100'000) return;
          EXPECT_EQ(image.pixels().size, image.size()) << name << ", seed " << seed;
        });
      }
    }
  });
  EXPECT_EQ(printed, "");
}

}  // namespace
}  // namespace keel::test
