// From a picture to one of the model's size, still in 8 bits.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "config/rand_augment.h"
#include "core/random.h"
#include "data/codecs/decode.h"
#include "data/transforms/operations.h"
#include "data/transforms/resize.h"
#include "keel/settings.h"

namespace keel::data {

/// Inputs up to this size are evaluated whole, and shifted instead of cropped in training.
inline constexpr std::int64_t kSmallImage = 32;

class Transform {
 public:
  /// Resizes until the model's input covers data.crop_ratio of the shorter side, and takes the centre. With
  /// data.fit=stretch it covers that share of both sides. A data.fit that is still auto crops.
  static Transform for_evaluation(const Settings& settings) { return {settings, false}; }
  /// A random resized crop or shift, a flip, and RandAugment or colour jitter.
  static Transform for_training(const Settings& settings) { return {settings, settings.augment.enabled}; }

  [[nodiscard]] ImageSize size() const { return size_; }

  /// A pure function of the image, which it views as the settings say, and the sample's seed.
  /// Throws InputError if the picture is damaged.
  Image operator()(Picture picture, std::uint64_t seed) const;
  Image operator()(const Image& image, std::uint64_t seed) const { return (*this)(Picture(image), seed); }

 private:
  Transform(const Settings& settings, bool augment);

  [[nodiscard]] Image centre(const Picture& picture, Filter filter) const;
  [[nodiscard]] Image crop_and_flip(const Picture& picture, std::uint64_t seed) const;
  [[nodiscard]] double undistorted_aspect(ImageSize image) const;
  [[nodiscard]] std::vector<Edit> draw_edits(std::uint64_t seed) const;

  Viewing viewing_;
  ImageSize size_;
  bool small_;
  double crop_ratio_;
  bool stretches_;
  Filter filter_;
  bool random_filter_;
  AugmentSettings augment_;
  std::optional<config::RandAugmentPolicy> policy_;
  /// The mean colour, which normalises to zero.
  Colour fill_{};
};

/// The box of a random resized crop, whose width over its height is `aspect` times one of augment.crop_aspect.
Box random_crop(ImageSize image, const AugmentSettings& augment, Random& random, double aspect = 1);

}  // namespace keel::data
