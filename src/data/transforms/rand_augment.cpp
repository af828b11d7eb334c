#include "data/transforms/rand_augment.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>
#include <utility>

#include "core/random.h"
#include "data/transforms/simd/pixel_loops.h"

namespace keel::data {
namespace {

constexpr int kLevels = 256;
constexpr int kWhite = kLevels - 1;

using LevelTable = std::array<std::uint8_t, kLevels>;

/// `new_level` is called for each level in rising order, and clipped.
LevelTable level_table(auto new_level) {
  LevelTable table{};
  for (int level = 0; level < kLevels; ++level) {
    table[level] = static_cast<std::uint8_t>(std::clamp<std::int64_t>(new_level(level), 0, kWhite));
  }
  return table;
}

Image map_levels(Image image, const std::array<LevelTable, kChannels>& tables) {
  const std::uint8_t* const end = image.at(image.size.height);
  for (std::uint8_t* pixel = image.at(0); pixel != end; pixel += kChannels) {
    const std::uint8_t red = tables[0][pixel[0]], green = tables[1][pixel[1]], blue = tables[2][pixel[2]];
    pixel[0] = red;
    pixel[1] = green;
    pixel[2] = blue;
  }
  return image;
}

struct Histogram {
  std::array<std::int64_t, kLevels> counts{};
  int darkest = 0;
  int brightest = kWhite;
};

/// Maps each channel by the table that `table_for` makes of its histogram.
Image map_by_histogram(Image image, LevelTable (*table_for)(const Histogram&)) {
  std::array<Histogram, kChannels> channels;
  const std::uint8_t* const end = image.at(image.size.height);
  for (const std::uint8_t* pixel = image.at(0); pixel != end; pixel += kChannels) {
    ++channels[0].counts[pixel[0]];
    ++channels[1].counts[pixel[1]];
    ++channels[2].counts[pixel[2]];
  }
  for (auto& [counts, darkest, brightest] : channels) {
    while (darkest < brightest && counts[darkest] == 0) ++darkest;
    while (darkest < brightest && counts[brightest] == 0) --brightest;
  }
  return map_levels(std::move(image), {table_for(channels[0]), table_for(channels[1]), table_for(channels[2])});
}

LevelTable auto_contrast(const Histogram& channel) {
  if (channel.darkest == channel.brightest) return level_table(std::identity());
  // In this order the products round as Pillow's do.
  const double scale = static_cast<double>(kWhite) / (channel.brightest - channel.darkest);
  const double offset = channel.darkest * scale;
  return level_table([&](int level) { return static_cast<int>((level * scale) - offset); });
}

LevelTable equalize(const Histogram& channel) {
  const auto& counts = channel.counts;
  const auto step = std::accumulate(counts.begin(), counts.begin() + channel.brightest, std::int64_t{0}) / kWhite;
  if (step == 0) return level_table(std::identity());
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

Image apply_op(Image image, const AugmentOp& op, Colour fill) {
  const double argument = op.argument;
  const auto whole = static_cast<int>(argument);
  const auto mapped = [&](auto new_level) {
    const LevelTable table = level_table(new_level);
    return map_levels(std::move(image), {table, table, table});
  };
  const auto warped = [&](const Affine& map) { return warp(image, map, op.filter, fill); };
  const auto blended = [&](const Image& base) {
    blend_from(base, static_cast<float>(argument), image);
    return std::move(image);
  };
  switch (op.operation) {
    case Operation::kAutoContrast:
      return map_by_histogram(std::move(image), auto_contrast);
    case Operation::kEqualize:
      return map_by_histogram(std::move(image), equalize);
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
    case Operation::kBlur:
      return blurred(std::move(image), static_cast<float>(argument));
  }
  return image;
}

double argument_at(Operation operation, double magnitude, bool increasing, bool negative) {
  const double u = magnitude / 10;
  const double signed_u = negative ? -u : u;
  switch (operation) {
    case Operation::kPosterize:
      return increasing ? 4 - std::floor(4 * u) : std::floor(4 * u);
    case Operation::kSolarize: {
      const double levels = std::min(256.0, std::floor(256 * u));
      return increasing ? 256 - levels : levels;
    }
    case Operation::kSolarizeAdd:
      return std::min(128.0, std::floor(110 * u));
    case Operation::kColor:
    case Operation::kContrast:
    case Operation::kBrightness:
    case Operation::kSharpness:
      return increasing ? std::max(0.1, 1 + (0.9 * signed_u)) : 0.1 + (1.8 * u);
    case Operation::kRotate:
      return 30 * signed_u;
    case Operation::kShearX:
    case Operation::kShearY:
      return 0.3 * signed_u;
    case Operation::kTranslateX:
    case Operation::kTranslateY:
      return 0.45 * signed_u;
    default:  // the others take no argument
      return 0;
  }
}

std::vector<AugmentOp> draw_rand_augment(const config::RandAugmentPolicy& policy, std::optional<Filter> filter,
                                         std::uint64_t seed) {
  constexpr double kUniformAbove = 100;
  Random random(Purpose::kColour, seed);
  std::vector<AugmentOp> ops;
  ops.reserve(policy.count);
  for (std::int64_t i = 0; i < policy.count; ++i) {
    const auto operation = static_cast<Operation>(random.below(static_cast<std::int64_t>(Operation::kBlur)));
    if (!random.chance(policy.chance)) continue;
    const double drawn = policy.deviation > kUniformAbove ? random.uniform(0, policy.magnitude)
                                                          : policy.magnitude + (policy.deviation * random.normal());
    const double magnitude = std::clamp(drawn, 0.0, policy.most);
    const bool negative = random.chance(0.5);
    const Filter any_filter = random.chance(0.5) ? Filter::kBicubic : Filter::kBilinear;
    ops.push_back({.operation = operation,
                   .argument = argument_at(operation, magnitude, policy.increasing, negative),
                   .filter = filter.value_or(any_filter)});
  }
  return ops;
}

std::vector<AugmentOp> draw_colour_jitter(double strength, std::uint64_t seed) {
  if (strength == 0) return {};
  Random random(Purpose::kColour, seed);
  std::vector<AugmentOp> ops{
      {.operation = Operation::kBrightness}, {.operation = Operation::kContrast}, {.operation = Operation::kColor}};
  for (AugmentOp& op : ops) op.argument = random.uniform(std::max(0.0, 1 - strength), 1 + strength);
  for (std::int64_t last = std::ssize(ops) - 1; last > 0; --last) {
    std::swap(ops[last], ops[random.below(last + 1)]);
  }
  return ops;
}

std::vector<AugmentOp> draw_three_augment(double jitter, std::uint64_t seed) {
  Random random(Purpose::kColour, make_key(seed, 1));  // the jitter has the numbers of the seed itself
  const std::array<AugmentOp, 3> choices{{{.operation = Operation::kColor, .argument = 0},
                                          {.operation = Operation::kSolarize, .argument = 128},
                                          {.operation = Operation::kBlur, .argument = random.uniform(0.1, 2)}}};
  std::vector<AugmentOp> ops = draw_colour_jitter(jitter, seed);
  ops.insert(ops.begin(), choices.at(random.below(std::ssize(choices))));
  return ops;
}

}  // namespace keel::data
