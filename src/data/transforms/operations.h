// The operations of RandAugment and colour jitter at a given argument, with the pixels of timm's on Pillow.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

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
};

inline constexpr std::array<std::string_view, 15> kOperationNames{
    "AutoContrast", "Equalize",   "Invert",    "Rotate", "Posterize", "Solarize",   "SolarizeAdd", "Color",
    "Contrast",     "Brightness", "Sharpness", "ShearX", "ShearY",    "TranslateX", "TranslateY"};

struct Edit {
  Operation operation = Operation::kAutoContrast;
  double argument = 0;
  /// Only for the geometric operations.
  Filter filter = Filter::kBilinear;

  bool operator==(const Edit&) const = default;
};

/// `fill` is what a geometric operation brings in from outside.
Image edited(Image image, const Edit& edit, Colour fill);

}  // namespace keel::data
