#include "data/transforms/operations.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "data/transforms/simd/pixelwise.h"
#include "data/transforms/simd/warp.h"

namespace keel::data {
namespace {

constexpr int kLevels = 256;
constexpr int kWhite = kLevels - 1;

using LevelTable = std::array<std::uint8_t, kLevels>;
using LevelCounts = std::array<std::int64_t, kLevels>;

/// `new_level` is called for each level in turn, and clipped.
LevelTable level_table(auto new_level) {
  LevelTable table{};
  for (int level = 0; level < kLevels; ++level) {
    table[level] = static_cast<std::uint8_t>(std::clamp<std::int64_t>(new_level(level), 0, kWhite));
  }
  return table;
}

Image with_levels(Image image, const std::array<LevelTable, kChannels>& tables) {
  const std::uint8_t* const end = image.at(image.size.height);
  for (std::uint8_t* pixel = image.at(0); pixel != end; pixel += kChannels) {
    const std::uint8_t red = tables[0][pixel[0]], green = tables[1][pixel[1]], blue = tables[2][pixel[2]];
    pixel[0] = red;
    pixel[1] = green;
    pixel[2] = blue;
  }
  return image;
}

Image with_each_level(Image image, auto new_level) {
  const LevelTable table = level_table(new_level);
  return with_levels(std::move(image), {table, table, table});
}

/// Gives each channel the levels that `table_for` makes of its histogram and of its darkest and brightest level.
Image with_levels_by_counts(Image image, LevelTable (*table_for)(const LevelCounts&, int, int)) {
  std::array<LevelCounts, kChannels> counts{};
  const std::uint8_t* const end = image.at(image.size.height);
  for (const std::uint8_t* pixel = image.at(0); pixel != end; pixel += kChannels) {
    ++counts[0][pixel[0]];
    ++counts[1][pixel[1]];
    ++counts[2][pixel[2]];
  }
  std::array<LevelTable, kChannels> tables{};
  std::ranges::transform(counts, tables.begin(), [&](const LevelCounts& channel) {
    int darkest = 0, brightest = kWhite;
    while (darkest < brightest && channel[darkest] == 0) ++darkest;
    while (darkest < brightest && channel[brightest] == 0) --brightest;
    return table_for(channel, darkest, brightest);
  });
  return with_levels(std::move(image), tables);
}

LevelTable unchanged_levels() {
  return level_table([](int level) { return level; });
}

LevelTable stretched_levels(const LevelCounts& /*counts*/, int darkest, int brightest) {
  if (darkest == brightest) return unchanged_levels();
  // In this order the products round as Pillow's do.
  const double scale = static_cast<double>(kWhite) / (brightest - darkest);
  const double offset = darkest * scale;
  return level_table([&](int level) { return static_cast<int>((level * scale) - offset); });
}

LevelTable equalised_levels(const LevelCounts& counts, int darkest, int brightest) {
  const std::int64_t step =
      std::accumulate(counts.begin() + darkest, counts.begin() + brightest, std::int64_t{0}) / kWhite;
  if (step == 0) return unchanged_levels();
  std::int64_t below = step / 2;
  return level_table([&](int level) { return std::exchange(below, below + counts[level]) / step; });
}

/// An image of the same size in the mean grey.
Image mean_grey(const Image& image) {
  Image grey = greyed(image);
  const std::int64_t count = image.size.height * image.size.width;
  std::int64_t sum = 0;
  for (std::int64_t i = 0; i < count; ++i) sum += grey.pixels[i * kChannels];
  std::ranges::fill(grey.pixels, static_cast<std::uint8_t>(((2 * sum) + count) / (2 * count)));
  return grey;
}

Affine rotation_about_centre(ImageSize size, double degrees) {
  const double radians = degrees * (std::numbers::pi / 180);
  const double cos = std::cos(radians), sin = std::sin(radians);
  const double x = static_cast<double>(size.width) / 2, y = static_cast<double>(size.height) / 2;
  return {
      .xx = cos, .xy = -sin, .x0 = (sin * y) - (cos * x) + x, .yx = sin, .yy = cos, .y0 = y - (sin * x) - (cos * y)};
}

}  // namespace

Image edited(Image image, const Edit& edit, Colour fill) {
  const double argument = edit.argument;
  const auto whole = static_cast<int>(argument);
  const auto mapped = [&](auto new_level) { return with_each_level(std::move(image), new_level); };
  const auto warped = [&](const Affine& map) { return warp(image, map, edit.filter, fill); };
  const auto blended = [&](const Image& base) {
    blend_from(base, static_cast<float>(argument), image);
    return std::move(image);
  };
  switch (edit.operation) {
    case Operation::kAutoContrast:
      return with_levels_by_counts(std::move(image), stretched_levels);
    case Operation::kEqualize:
      return with_levels_by_counts(std::move(image), equalised_levels);
    case Operation::kInvert:
      return mapped([](int level) { return kWhite - level; });
    case Operation::kPosterize:
      return mapped([dropped = 8 - std::clamp(whole, 0, 8)](int level) { return level >> dropped << dropped; });
    case Operation::kSolarize:
      return mapped([&](int level) { return level < whole ? level : kWhite - level; });
    case Operation::kSolarizeAdd:
      return mapped([&](int level) { return level < kLevels / 2 ? level + whole : level; });
    case Operation::kColor:
      return blended(greyed(image));
    case Operation::kContrast:
      return blended(mean_grey(image));
    case Operation::kBrightness:
      return blended(Image(image.size));
    case Operation::kSharpness:
      return blended(smoothed(image));
    case Operation::kRotate:
      return warped(rotation_about_centre(image.size, argument));
    case Operation::kShearX:
      return warped({.xy = argument});
    case Operation::kShearY:
      return warped({.yx = argument});
    case Operation::kTranslateX:
      return warped({.x0 = argument * static_cast<double>(image.size.width)});
    case Operation::kTranslateY:
      return warped({.y0 = argument * static_cast<double>(image.size.height)});
  }
  return image;
}

}  // namespace keel::data
