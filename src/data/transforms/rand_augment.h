// RandAugment (Cubuk et al., 2020), 3-Augment (Touvron et al., 2022) and colour jitter: draws a training image's
// operations, and applies them. Both the photometric and the geometric ones give the pixels of timm's on Pillow.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "config/rand_augment.h"
#include "data/image.h"

namespace keel::data {

/// Draws pick by number, so the order is part of every stored run.
enum class Operation : std::uint8_t {
  kAutoContrast,
  kEqualize,
  kInvert,
  kRotate,       ///< by degrees, anticlockwise
  kPosterize,    ///< keeps so many bits
  kSolarize,     ///< inverts the values from a threshold on
  kSolarizeAdd,  ///< adds to the values below 128
  kColor,        ///< this and the next three take a factor, of which 1 changes nothing
  kContrast,
  kBrightness,
  kSharpness,
  kShearX,  ///< by a slope
  kShearY,
  kTranslateX,  ///< by a share of the side, towards the origin
  kTranslateY,
  kBlur,  ///< by a deviation in pixels. RandAugment draws only those before it.
};

inline constexpr std::array<std::string_view, 16> kOperationNames{
    "AutoContrast", "Equalize",   "Invert",    "Rotate", "Posterize", "Solarize",   "SolarizeAdd", "Color",
    "Contrast",     "Brightness", "Sharpness", "ShearX", "ShearY",    "TranslateX", "TranslateY",  "Blur"};

/// An operation with the argument that was drawn for it.
struct AugmentOp {
  Operation operation = Operation::kAutoContrast;
  double argument = 0;
  /// Only for the geometric operations.
  Filter filter = Filter::kBilinear;
};

/// `fill` is what a geometric operation brings in from outside.
Image apply_op(Image image, const AugmentOp& op, Colour fill);

/// timm's argument for a magnitude on the scale of 0 to 10. `negative` picks the direction, where there are two.
double argument_at(Operation operation, double magnitude, bool increasing, bool negative);

/// Without a `filter`, each operation draws its own.
std::vector<AugmentOp> draw_rand_augment(const config::RandAugmentPolicy& policy, std::optional<Filter> filter,
                                         std::uint64_t seed);

/// Brightness, contrast and saturation in a random order, by factors within `strength` of 1. None if that is 0.
std::vector<AugmentOp> draw_colour_jitter(double strength, std::uint64_t seed);

/// One of grey, solarisation and a blur, and then that colour jitter.
std::vector<AugmentOp> draw_three_augment(double jitter, std::uint64_t seed);

}  // namespace keel::data
