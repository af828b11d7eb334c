#include "data/measure.h"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "core/random.h"
#include "core/system/machine.h"
#include "data/codecs/raster.h"
#include "data/in_order.h"
#include "keel/error.h"

namespace keel::data {
namespace {

/// What `measure(picture, index)` gives for each image of the sample, where it gives anything.
template <class Result>
std::vector<Result> measure_some(const Source& images, const DataSettings& data,
                                 const std::function<std::optional<Result>(const Picture&, std::int64_t)>& measure) {
  constexpr std::int64_t kMeasuredImages = 256;
  const auto make = [&](std::int64_t position) -> std::optional<Result> {
    const std::int64_t index = permute(position, images.size(), /*key=*/0);
    try {
      Picture picture = images.open(index);
      picture.view_as(viewing_of(data));
      return measure(picture, index);
    } catch (const InputError&) {
      return std::nullopt;  // which the work that follows names and counts
    }
  };
  std::vector<Result> results;
  map_in_order(std::min(kMeasuredImages, images.size()), data.workers.value_or(usable_cores()), make,
               [&](std::int64_t /*position*/, const std::optional<Result>& result) {
                 if (result) results.push_back(*result);
                 return true;
               });
  return results;
}

double aspect_of(ImageSize size) { return static_cast<double>(size.width) / static_cast<double>(size.height); }

/// Photographs reach 16:9, which is 1.78.
bool is_long_aspect(double aspect) { return std::max(aspect, 1 / aspect) >= 1.9; }

struct DeepImage {
  std::int64_t index = 0;
  bool is_float = false;
  Levels values;
};

void refuse_mixed_depths(const std::vector<DeepImage>& deep, const Source& images) {
  const auto floats = std::ranges::find(deep, true, &DeepImage::is_float);
  const auto integers = std::ranges::find(deep, false, &DeepImage::is_float);
  if (floats == deep.end() || integers == deep.end()) return;
  throw InputError(
      fmt::format("{} holds floating-point values and {} deep integers, which need not be on one scale.",
                  images.name(floats->index), images.name(integers->index)),
      "Convert one kind to the other. If they do share their black and white, give those, as in data.levels=0,4095.");
}

}  // namespace

bool many_are_long(const Source& images, const Settings& settings) {
  const std::vector<double> aspects = measure_some<double>(
      images, settings.data, [](const Picture& picture, std::int64_t /*index*/) { return aspect_of(picture.size()); });
  const std::int64_t count = std::ranges::count_if(aspects, [&](double aspect) {
    return is_long_aspect(aspect) || is_long_aspect(aspect / aspect_of(settings.model.image_size));
  });
  return count > 0 && 4 * count >= std::ssize(aspects);
}

std::optional<Levels> levels_of_images(const Source& images, const DataSettings& data) {
  std::vector<DeepImage> deep =
      measure_some<DeepImage>(images, data, [](const Picture& picture, std::int64_t index) -> std::optional<DeepImage> {
        const std::optional<Levels> values = picture.values();
        if (!values) return std::nullopt;
        return DeepImage{.index = index, .is_float = picture.depth() == Depth::kFloat, .values = *values};
      });
  if (deep.empty()) return std::nullopt;
  refuse_mixed_depths(deep, images);
  const std::size_t strays = deep.size() / 100;  // which would take the contrast from all the others
  std::ranges::sort(deep, {}, [](const DeepImage& image) { return image.values.black; });
  const double black = deep[strays].values.black;
  std::ranges::sort(deep, std::greater(), [](const DeepImage& image) { return image.values.white; });
  return levels_for({.black = black, .white = deep[strays].values.white});
}

}  // namespace keel::data
