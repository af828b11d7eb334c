#include "data/codecs/raster.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <type_traits>

namespace keel::data {
namespace {

template <class Value>
float opacity(Value alpha) {
  if constexpr (std::is_integral_v<Value>) {
    return static_cast<float>(alpha) / std::numeric_limits<Value>::max();
  } else {
    return alpha > 0 ? std::min(alpha, 1.0F) : 0;
  }
}

template <class Value>
Image tone_map_samples(const Raster& raster, const Value* samples, const Box& box, Levels levels, bool blends_alpha) {
  constexpr double kMidGrey = 128;
  const double gain = 255 / levels.span();
  const std::int64_t next_colour = raster.channels < kChannels ? 0 : 1;
  Image image(box.size);
  std::uint8_t* to = image.pixels.data();
  for (std::int64_t y = box.top; y < box.top + box.size.height; ++y) {
    const Value* from = samples + (((y * raster.size.width) + box.left) * raster.channels);
    for (std::int64_t x = 0; x < box.size.width; ++x, from += raster.channels) {
      const double alpha = raster.has_alpha() ? opacity(from[raster.channels - 1]) : 1;
      const double unmultiply = raster.premultiplied && alpha > 0 ? 1 / alpha : 1;
      const double cover = blends_alpha ? alpha : 1;
      for (std::int64_t c = 0; c < kChannels; ++c) {
        const double level = ((from[c * next_colour] * unmultiply) - levels.black) * gain;
        const double clipped = level > 0 ? std::min(level, 255.0) : 0;
        *to++ = static_cast<std::uint8_t>(std::lrint((cover * clipped) + ((1 - cover) * kMidGrey)));
      }
    }
  }
  return image;
}

/// The marks are those of GIS programs and of CT scanners' padding. NaN is no measurement either.
bool is_measurement(float value) { return std::abs(value) < 1e30F && value != -9999 && value != -32768; }

/// Samples the colours of pixels that are spread over all rows and columns.
template <class Value>
std::vector<float> some_colours(const Raster& raster, const Value* samples) {
  constexpr std::int64_t kEnoughPixels = 1 << 16;
  const std::int64_t pixels = raster.size.height * raster.size.width;
  const std::int64_t colours = raster.channels - (raster.has_alpha() ? 1 : 0);
  std::int64_t step = std::max<std::int64_t>(pixels / kEnoughPixels, 1);
  while (std::gcd(step, raster.size.width) > 1) ++step;
  std::vector<float> values;
  for (std::int64_t pixel = 0; pixel < pixels; pixel += step) {
    const Value* from = samples + (pixel * raster.channels);
    if (raster.has_alpha() && opacity(from[colours]) == 0) continue;
    std::copy_if(from, from + colours, std::back_inserter(values), is_measurement);
  }
  return values;
}

}  // namespace

Image tone_map(const Raster& raster, const Box& box, Levels levels, bool blends_alpha) {
  return std::visit([&](const auto& all) { return tone_map_samples(raster, all.data(), box, levels, blends_alpha); },
                    raster.samples);
}

std::optional<Levels> value_range(const Raster& raster) {
  std::vector<float> values =
      std::visit([&](const auto& all) { return some_colours(raster, all.data()); }, raster.samples);
  if (values.empty()) return std::nullopt;
  const auto ranked = [&](std::size_t rank) -> double {
    std::ranges::nth_element(values, values.begin() + static_cast<std::ptrdiff_t>(rank));
    return values[rank];
  };
  const auto without = [&](std::size_t outliers) {
    return Levels{.black = ranked(outliers), .white = ranked(values.size() - 1 - outliers)};
  };
  const Levels bulk = without(values.size() / 1000);
  return bulk.span() > 0 ? bulk : without(0);  // a few pixels on a flat ground are all that the image shows
}

Levels levels_for(Levels values) {
  Levels whole{.black = 0, .white = 1};
  while (whole.white < values.white) whole.white = (2 * whole.white) + 1;
  if (values.span() == 0) return {.black = std::min(values.black, 0.0), .white = whole.white};
  return values.black >= 0 && 2 * values.span() >= whole.span() ? whole : values;
}

}  // namespace keel::data
