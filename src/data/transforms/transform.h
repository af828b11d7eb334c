// The transforms of one image for training and for evaluation, which give the model's size, still in 8 bits.
#pragma once

#include "core/random.h"
#include "data/transforms/rand_augment.h"
#include "data/transforms/random_erasing.h"
#include "data/transforms/resize.h"

namespace keel::data {

class Transform {
 public:
  /// Resizes until the model's input covers data.crop_ratio of the shorter side, and takes the centre. With
  /// data.fit=stretch it covers that share of both sides. A data.fit that is still auto crops.
  static Transform for_evaluation(const Settings& settings) { return {settings, false}; }
  /// A random resized crop or shift, a flip, and RandAugment, 3-Augment or colour jitter.
  static Transform for_training(const Settings& settings) { return {settings, settings.augment.enabled}; }

  /// For a stage of train.progressive: shows the same parts of an image in fewer pixels, and multiplies RandAugment's
  /// magnitude by `strength`.
  [[nodiscard]] Transform reduced(ImageSize size, double strength) const;

  [[nodiscard]] ImageSize size() const { return size_; }

  /// A pure function of the image and the sample's seed. Throws InputError if the image is damaged.
  Image operator()(LazyImage image, std::uint64_t seed) const;
  /// Random erasing follows normalisation, so it is only drawn here, and DeviceTransform applies it.
  [[nodiscard]] std::vector<Erasure> erasures(std::uint64_t seed) const {
    return draw_erasures(size(), settings_.augment, seed);
  }

 private:
  Transform(const Settings& settings, bool augment);
  /// `size` is the model's or a smaller one.
  [[nodiscard]] Image at_size(const LazyImage& image, ImageSize size, std::uint64_t seed) const;

  Settings settings_;
  ImageSize size_;
  std::optional<config::RandAugmentPolicy> policy_;
};

/// data.crop_ratio, or what evaluation takes where that is not set.
double crop_ratio_of(const Settings& settings);
/// What evaluation resizes an image to cover, before it takes the centre.
ImageSize size_before_crop(const Settings& settings);

/// The box of a random resized crop, whose width over its height is `aspect` times one of augment.crop_aspect.
Box random_crop(ImageSize image, const AugmentSettings& augment, Random& random, double aspect = 1);

}  // namespace keel::data
