#include "data/transforms/transform.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "data/transforms/photometric.h"
#include "data/transforms/simd/pixelwise.h"

namespace keel::data {
namespace {

/// Halves go to the even neighbour, as in Python.
std::int64_t round_even(double value) { return std::llrint(value); }

/// Moves the picture down and to the right; what comes in is black.
Image shift(const Image& image, std::int64_t down, std::int64_t right) {
  Image out(image.size);
  const auto [height, width] = image.size;
  const std::int64_t kept = width - std::abs(right);
  for (std::int64_t y = std::max<std::int64_t>(down, 0); kept > 0 && y < std::min(height, height + down); ++y) {
    std::copy_n(image.at(y - down, std::max<std::int64_t>(-right, 0)), kept * kChannels,
                out.at(y, std::max<std::int64_t>(right, 0)));
  }
  return out;
}

/// The smallest size of that shape that covers `size`.
ImageSize covering(ImageSize size, ImageSize shape) {
  if (size.height * shape.width >= size.width * shape.height) {
    return {.height = size.height, .width = size.height * shape.width / shape.height};
  }
  return {.height = size.width * shape.height / shape.width, .width = size.width};
}

}  // namespace

Transform::Transform(const Settings& settings, bool augment)
    : viewing_(viewing_of(settings.data)),
      size_(settings.model.image_size),
      small_(std::max(size_.height, size_.width) <= kSmallImage),
      crop_ratio_(settings.data.crop_ratio.value_or(small_ ? 1.0 : 0.875)),
      stretches_(settings.data.fit == "stretch"),
      filter_(settings.data.interpolation == "bicubic" ? Filter::kBicubic : Filter::kBilinear),
      random_filter_(settings.data.interpolation == "random"),
      augment_(settings.augment),
      policy_(augment ? config::rand_augment_of(settings.augment) : std::nullopt) {
  augment_.enabled = augment;
  std::ranges::transform(settings.data.mean, fill_.begin(),
                         [](double mean) { return static_cast<std::uint8_t>(round_even(255 * mean)); });
}

Image Transform::operator()(Picture picture, std::uint64_t seed) const {
  picture.view_as(viewing_);
  if (!augment_.enabled) return centre(picture, filter_);
  Image image = crop_and_flip(picture, seed);
  for (const Edit& edit : draw_edits(seed)) image = edited(std::move(image), edit, fill_);
  return image;
}

std::vector<Edit> Transform::draw_edits(std::uint64_t seed) const {
  if (!policy_) return draw_colour_jitter(augment_.color_jitter, seed);
  return draw_rand_augment(*policy_, random_filter_ ? std::nullopt : std::optional(filter_), seed);
}

Image Transform::crop_and_flip(const Picture& picture, std::uint64_t seed) const {
  Random random(Purpose::kAugment, seed);
  const Filter filter = random.chance(0.5) && random_filter_ ? Filter::kBicubic : filter_;
  const bool flipped = random.chance(augment_.flip);
  Image out;
  if (small_) {
    const std::int64_t down = random.below((2 * augment_.pad) + 1) - augment_.pad;
    const std::int64_t right = random.below((2 * augment_.pad) + 1) - augment_.pad;
    out = shift(centre(picture, filter), down, right);
  } else {
    const double aspect = augment_.relative_aspect ? undistorted_aspect(picture.size()) : 1;
    out = resize(picture, random_crop(picture.size(), augment_, random, aspect), size_, {.size = size_}, filter);
  }
  if (flipped) out = mirrored(out);
  return out;
}

// That of the part which evaluation sees. A crop of this shape is stretched just as much.
double Transform::undistorted_aspect(ImageSize image) const {
  const auto [height, width] = stretches_ ? image : size_;
  return static_cast<double>(width) / static_cast<double>(height);
}

Image Transform::centre(const Picture& picture, Filter filter) const {
  const auto enlarged = [&](std::int64_t side) {
    return static_cast<std::int64_t>((static_cast<double>(side) / crop_ratio_) + 1e-9);
  };
  const ImageSize least{.height = enlarged(size_.height), .width = enlarged(size_.width)};
  const ImageSize cover = stretches_ ? least : covering(least, picture.size());
  const Box window{.top = round_even(static_cast<double>(cover.height - size_.height) / 2),
                   .left = round_even(static_cast<double>(cover.width - size_.width) / 2),
                   .size = size_};
  return resize(picture, {.size = picture.size()}, cover, window, filter);
}

Box random_crop(ImageSize image, const AugmentSettings& augment, Random& random, double aspect) {
  constexpr int kTries = 10;
  const auto height = static_cast<double>(image.height);
  const auto width = static_cast<double>(image.width);
  const double narrowest = aspect * augment.crop_aspect[0];
  const double widest = aspect * augment.crop_aspect[1];
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const double area = height * width * random.uniform(augment.crop_area[0], augment.crop_area[1]);
    const double drawn = std::exp(random.uniform(std::log(narrowest), std::log(widest)));
    const ImageSize size{.height = round_even(std::sqrt(area / drawn)), .width = round_even(std::sqrt(area * drawn))};
    if (size.height < 1 || size.width < 1 || size.height > image.height || size.width > image.width) continue;
    return {.top = random.below(image.height - size.height + 1),
            .left = random.below(image.width - size.width + 1),
            .size = size};
  }
  const ImageSize size{.height = std::clamp<std::int64_t>(round_even(width / narrowest), 1, image.height),
                       .width = std::clamp<std::int64_t>(round_even(height * widest), 1, image.width)};
  return {.top = (image.height - size.height) / 2, .left = (image.width - size.width) / 2, .size = size};
}

}  // namespace keel::data
