#include <algorithm>
#include <optional>

#include "core/random.h"
#include "data/codecs/decode.h"
#include "data/codecs/image_header.h"
#include "data/transforms/transform.h"
#include "support/images.h"
#include "support/jpeg_files.h"
#include "support/messages.h"
#include "support/mutation.h"
#include "support/raw_images.h"

namespace keel::test {
namespace {

using Colours = JpegKind::Colours;
using Scans = JpegKind::Scans;

std::vector<JpegKind> every_jpeg_kind() {
  std::vector<JpegKind> kinds;
  for (const Scans scans : {Scans::kOne, Scans::kProgressive, Scans::kUnfinished, Scans::kPerChannel}) {
    for (const auto& [across, down] : {std::pair{1, 1}, {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {3, 2}}) {
      kinds.insert(kinds.end(), {{.across = across, .down = down, .scans = scans},
                                 {.across = across, .down = down, .scans = scans, .restart_interval = 3}});
    }
    for (const Colours colours : {Colours::kGrey, Colours::kRgb, Colours::kCmyk, Colours::kYcck}) {
      kinds.insert(kinds.end(), {{.colours = colours, .scans = scans},
                                 {.colours = colours, .across = 2, .down = 2, .scans = scans}});
    }
    kinds.insert(kinds.end(), {.across = 2, .down = 2, .scans = scans, .arithmetic = true});
  }
  return kinds;
}

/// Often thin, and often at an edge.
data::Box any_box_in(ImageSize size, Random& random) {
  const auto span = [&](std::int64_t side) {
    const std::int64_t length = 1 + random.below(random.chance(0.3) ? std::min<std::int64_t>(side, 3) : side);
    return std::pair{std::clamp<std::int64_t>(random.below(side - length + 9) - 4, 0, side - length), length};
  };
  const auto [top, height] = span(size.height);
  const auto [left, width] = span(size.width);
  return {.top = top, .left = left, .size = {.height = height, .width = width}};
}

void expect_parts_of_the_whole(const data::LazyImage& lazy, int boxes, Random& random) {
  const data::Image whole = lazy.pixels();
  for (int i = 0; i < boxes; ++i) {
    const data::Box box = any_box_in(lazy.size(), random);
    ASSERT_TRUE(lazy.pixels(box) == data::crop(whole, box))
        << box.size.width << " x " << box.size.height << " at " << box.left << ", " << box.top << " of "
        << whole.size.width << " x " << whole.size.height;
  }
}

/// An image with the long runs of zeros that a photograph's blocks have.
data::Image soft_noise(std::uint64_t seed) {
  const data::Image coarse = noise_image({.height = 24, .width = 32}, seed);
  const ImageSize size{.height = 96, .width = 128};
  return data::resize(coarse, {.size = coarse.size}, size, {.size = size}, data::Filter::kBicubic);
}

std::string fault_at_the_top_left(const std::string& file) {
  return error_of([&] { std::ignore = data::LazyImage(file, "x").pixels({.size = {.height = 1, .width = 1}}); });
}

TEST(Jpeg, GivesThePixelsOfAFullDecodeForAnyBoxOfAnyKindOfFile) {
  Random random(Purpose::kSynthetic, 0);
  const std::vector<JpegKind> kinds = every_jpeg_kind();
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    SCOPED_TRACE("kind " + std::to_string(i));
    for (const auto& [height, width] : {std::pair{1, 1}, {5, 3}, {33, 17}, {64, 96}, {101, 67}}) {
      const std::string file = jpeg_file(noise_image({.height = height, .width = width}, i), kinds[i]);
      expect_parts_of_the_whole({file, "x"}, 40, random);
    }
  }
}

TEST(Jpeg, GivesThePixelsOfAFullDecodeForAnyBoxOfARealFile) {
  const fs::path folder = reference_file("data");
  KEEL_SKIP_WITHOUT(folder / "formats");
  Random random(Purpose::kSynthetic, 0);
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    const bool is_photograph = entry.path().extension() == ".JPEG";
    if (!is_photograph && entry.path().extension() != ".jpg") continue;
    SCOPED_TRACE(entry.path());
    expect_parts_of_the_whole(data::open_image(entry.path()), is_photograph ? 2 : 20, random);
  }
}

TEST(Jpeg, IsDamagedForEveryBoxOrForNone) {
  Random random(Purpose::kSynthetic, 0);
  const std::vector<JpegKind> kinds = every_jpeg_kind();
  const data::Image image = noise_image({.height = 50, .width = 41}, 1);
  int sound = 0;
  int damaged = 0;
  const std::string printed = log_of([&] {
    for (std::uint64_t seed = 0; seed < 4000; ++seed) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      const std::string bytes =
          mutated(jpeg_file(image, kinds[seed % kinds.size()]), seed, "\xff\xff\xff\xd0\xd3\xd9\xc0\xc4\xda");
      std::optional<data::LazyImage> lazy;
      error_of([&] { lazy.emplace(bytes, "x"); });
      if (!lazy || lazy->size().height * lazy->size().width > 100'000) continue;
      const auto fails = [&](const data::Box& box) {
        return error_of([&] { std::ignore = lazy->pixels(box); }).starts_with("x is damaged");
      };
      if (fails({.size = lazy->size()})) {
        ++damaged;
        for (int i = 0; i < 4; ++i) EXPECT_TRUE(fails(any_box_in(lazy->size(), random)));
      } else {
        ++sound;
        expect_parts_of_the_whole(*lazy, 4, random);
      }
    }
  });
  EXPECT_EQ(printed, "");
  EXPECT_GT(sound, 300);
  EXPECT_GT(damaged, 200);
}

TEST(Jpeg, IsDamagedByAStretchThatItsScanHasLostOrHasTwice) {
  for (const JpegKind& kind : std::vector<JpegKind>{{.across = 2, .down = 2},
                                                    {.colours = Colours::kGrey},
                                                    {.restart_interval = 3},
                                                    {.scans = Scans::kProgressive},
                                                    {.scans = Scans::kPerChannel}}) {
    const std::string file = jpeg_file(soft_noise(1), kind);
    const std::size_t scan = file.rfind("\xff\xda");
    const std::size_t quarter = (file.size() - scan) / 4;
    const std::size_t at = scan + (2 * quarter);
    EXPECT_THAT(fault_at_the_top_left(std::string(file).erase(at, quarter)), says("wrong bytes"));
    EXPECT_THAT(fault_at_the_top_left(std::string(file).insert(at, file.substr(at, quarter))), says("wrong bytes"));
  }
}

TEST(Jpeg, IsNotDamagedByTheSlipsOfEncoders) {
  const auto expect_harmless = [](const std::string& file, std::size_t at, const std::string& extra) {
    const std::string odd = std::string(file).insert(at, extra);
    EXPECT_TRUE(data::LazyImage(odd, "x").pixels() == data::LazyImage(file, "x").pixels()) << at;
  };
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    std::string plain = jpeg_file(soft_noise(seed), {.across = 2, .down = 2});
    const std::string restarted = jpeg_file(soft_noise(seed), {.across = 2, .restart_interval = 8});
    const std::string progressive = jpeg_file(soft_noise(seed), {.scans = Scans::kProgressive});
    const std::string junk = "what was left in the buffer";
    for (const std::string& file : {plain, restarted, progressive}) {
      expect_harmless(file, file.size() - 2, std::string(300, '\0'));
      expect_harmless(file, file.find("\xff\xdb"), junk);
    }
    expect_harmless(plain, plain.size() - 2, junk);
    expect_harmless(restarted, restarted.rfind("\xff\xd2"), junk);
    expect_harmless(restarted, restarted.size() - 2, "\xff\xd3");
    const data::Image whole = data::LazyImage(plain, "x").pixels();
    plain.at(plain.rfind("\xff\xda") + 12) = 0;  // the last coefficient of the scan, as some phones state it
    EXPECT_TRUE(data::LazyImage(plain, "x").pixels() == whole);
    EXPECT_THAT(fault_at_the_top_left(plain.erase(plain.size() - 3, 1)), says("nothing was thrown"));  // not flushed
  }
}

TEST(Jpeg, MultipliesEachInkByBlackAsPillowDoes) {
  data::Image flat({.height = 8, .width = 8});
  for (std::int64_t i = 0; i < 64; ++i) std::ranges::copy(data::Colour{255, 100, 0}, flat.at(0, i));
  for (const Colours colours : {Colours::kCmyk, Colours::kYcck}) {
    const data::LazyImage lazy(jpeg_file(flat, {.colours = colours, .quality = 100}), "x");
    EXPECT_THAT(lazy.pixels({.size = {.height = 1, .width = 1}}).pixels,
                testing::Pointwise(testing::DoubleNear(1), {128.0, 50.0, 0.0}));
  }
}

TEST(Jpeg, CropsInTurnedCoordinatesForEachOrientation) {
  const std::string file = jpeg_file(noise_image({.height = 21, .width = 38}, 1), {.across = 2, .down = 2});
  const data::Image stored = data::LazyImage(file, "x").pixels();
  // Where the shown pixel in row 0 and column 1 is stored, by the standard's table. 0 and 9 are not in it.
  const std::vector<std::pair<int, int>> places{{0, 1}, {0, 1},  {0, 36},  {20, 36}, {20, 1},
                                                {1, 0}, {19, 0}, {19, 37}, {1, 37},  {0, 1}};
  Random random(Purpose::kSynthetic, 0);
  for (int code = 0; code < std::ssize(places); ++code) {
    SCOPED_TRACE(code);
    const std::string marked = with_exif_orientation(file, static_cast<char>(code));
    EXPECT_EQ(data::LazyImage(marked, "x", {.upright = false}).pixels(), stored);
    const data::LazyImage lazy(marked, "x");
    EXPECT_EQ(lazy.size().width, code >= 5 && code <= 8 ? 21 : 38);
    const data::Image shown = lazy.pixels();
    EXPECT_TRUE(std::equal(shown.at(0, 1), shown.at(0, 2), stored.at(places[code].first, places[code].second)));
    expect_parts_of_the_whole(lazy, 30, random);
  }
}

TEST(Jpeg, RefusesAFileOfEndlessScansAtOnce) {
  std::string file = jpeg_file(noise_image({.height = 8, .width = 8}, 1), {.scans = Scans::kProgressive});
  const std::size_t last = file.rfind("\xff\xda");
  const std::string scan = file.substr(last, file.size() - 2 - last);
  for (int i = 0; i < 1000; ++i) file.insert(last, scan);
  EXPECT_THAT(error_of([&] { data::LazyImage(file, "x"); }), says("1,010 scans", "limit is 100"));
}

TEST(Jpeg, IsTransformedAsItsDecodedPixelsAre) {
  const data::LazyImage lazy(jpeg_file(noise_image({.height = 150, .width = 211}, 1), {.across = 2, .down = 2}), "x");
  const data::Image whole = lazy.pixels();
  for (const std::int64_t side : {24, 64}) {
    Settings settings;
    settings.model.image_size = {.height = side, .width = side};
    const auto evaluation = data::Transform::for_evaluation(settings);
    const auto training = data::Transform::for_training(settings);
    EXPECT_EQ(evaluation(lazy, 0), evaluation(whole, 0));
    for (std::uint64_t seed = 0; seed < 50; ++seed) EXPECT_EQ(training(lazy, seed), training(whole, seed));
  }
}

}  // namespace
}  // namespace keel::test
