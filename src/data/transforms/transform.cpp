#include "data/transforms/transform.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "data/transforms/simd/pixel_loops.h"

namespace keel::data {
namespace {

/// Halves go to the even neighbour, as in Python.
std::int64_t round_even(double value) { return std::llrint(value); }

/// Moves the image down and to the right; what comes in is black.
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

/// Inputs up to 32 pixels are evaluated whole, and shifted instead of cropped in training.
bool is_small_input(ImageSize size) { return std::max(size.height, size.width) <= 32; }

ImageSize enlarged_for_crop(ImageSize size, double crop_ratio) {
  const auto enlarged = [&](std::int64_t side) {
    return static_cast<std::int64_t>((static_cast<double>(side) / crop_ratio) + 1e-9);
  };
  return {.height = enlarged(size.height), .width = enlarged(size.width)};
}

Image centre_crop(const LazyImage& image, ImageSize size, const Settings& settings, Filter filter) {
  const ImageSize least = enlarged_for_crop(size, crop_ratio_of(settings));
  const ImageSize cover = settings.data.fit == "stretch" ? least : covering(least, image.size());
  const auto half = [&](std::int64_t margin) {
    return settings.data.crop_rounding == "down" ? margin / 2 : round_even(static_cast<double>(margin) / 2);
  };
  const Box window{.top = half(cover.height - size.height), .left = half(cover.width - size.width), .size = size};
  return resize(image, {.size = image.size()}, cover, window, filter);
}

Image random_crop_or_shift(const LazyImage& image, ImageSize size, const Settings& settings, Filter filter,
                           Random& random) {
  const AugmentSettings& augment = settings.augment;
  if (is_small_input(settings.model.image_size)) {
    const std::int64_t down = random.below((2 * augment.pad) + 1) - augment.pad;
    const std::int64_t right = random.below((2 * augment.pad) + 1) - augment.pad;
    return shift(centre_crop(image, size, settings, filter), down, right);
  }
  // A crop with the shape of the part that evaluation sees is stretched just as much as that part.
  const ImageSize seen = settings.data.fit == "stretch" ? image.size() : settings.model.image_size;
  const double aspect = augment.relative_aspect ? aspect_of(seen) : 1;
  return resize(image, random_crop(image.size(), augment, random, aspect), size, {.size = size}, filter);
}

}  // namespace

double crop_ratio_of(const Settings& settings) {
  return settings.data.crop_ratio.value_or(is_small_input(settings.model.image_size) ? 1.0 : 0.875);
}

ImageSize size_before_crop(const Settings& settings) {
  return enlarged_for_crop(settings.model.image_size, crop_ratio_of(settings));
}

Transform::Transform(const Settings& settings, bool augment)
    : settings_(settings),
      size_(settings.model.image_size),
      policy_(augment ? config::rand_augment_of(settings.augment) : std::nullopt) {
  settings_.augment.enabled = augment;
}

Transform Transform::reduced(ImageSize size, double strength) const {
  Transform stage = *this;
  stage.size_ = size;
  // Without inc1, a magnitude of 0 is the strongest for about half of the operations.
  if (stage.policy_ && stage.policy_->increasing) stage.policy_->magnitude *= strength;
  return stage;
}

// A large input is cropped straight to a smaller size, so that the work on its pixels falls with the model's. A small
// one is shifted by pixels of the full size, and shrunk last.
Image Transform::operator()(LazyImage image, std::uint64_t seed) const {
  image.set_options(DecodeOptions::of(settings_.data));
  const ImageSize full = settings_.model.image_size;
  if (size_ == full || !is_small_input(full)) return at_size(image, size_, seed);
  return resize(at_size(image, full, seed), {.size = full}, size_, {.size = size_}, Filter::kBicubic);
}

Image Transform::at_size(const LazyImage& image, ImageSize size, std::uint64_t seed) const {
  const DataSettings& data = settings_.data;
  const Filter filter = data.interpolation == "bicubic" ? Filter::kBicubic : Filter::kBilinear;
  if (!settings_.augment.enabled) return centre_crop(image, size, settings_, filter);

  Random random(Purpose::kAugment, seed);
  const bool draws_filters = data.interpolation == "random";
  const Filter crop_filter = random.chance(0.5) && draws_filters ? Filter::kBicubic : filter;
  const bool flipped = random.chance(settings_.augment.flip);
  Image out = random_crop_or_shift(image, size, settings_, crop_filter, random);
  if (flipped) out = mirrored(out);

  Colour mean{};  // which normalises to zero
  std::ranges::transform(data.mean, mean.begin(), [](double value) { return round_even(255 * value); });
  const auto ops = [&] {
    if (settings_.augment.three_augment) return draw_three_augment(settings_.augment.color_jitter, seed);
    if (policy_) return draw_rand_augment(*policy_, draws_filters ? std::nullopt : std::optional(filter), seed);
    return draw_colour_jitter(settings_.augment.color_jitter, seed);
  }();
  for (const AugmentOp& op : ops) out = apply_op(std::move(out), op, mean);
  return out;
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
