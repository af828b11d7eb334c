// The fields of a TIFF file's first directory. EXIF data has the same structure.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace keel::data {

enum class TiffTag : std::uint16_t {
  kWidth = 256,
  kHeight = 257,
  kBitsPerSample = 258,
  kPhotometric = 262,
  kOrientation = 274,
  kSamplesPerPixel = 277,
  kPlanarConfiguration = 284,
  kExtraSamples = 338,
  kSampleFormat = 339,
};

// Values of kExtraSamples.
inline constexpr char kPremultipliedAlpha = 1;
inline constexpr char kStraightAlpha = 2;

struct TiffField {
  std::int64_t value = 0;
  /// Where the value's least significant byte is.
  std::size_t low_byte = 0;
};

/// Classic or BigTIFF, in either byte order.
bool is_tiff(std::string_view bytes);

/// Empty unless the field is there and holds one integer. Of a field with one for each sample, it is the first.
std::optional<TiffField> tiff_field(std::string_view bytes, TiffTag tag);

inline std::int64_t tiff_value(std::string_view bytes, TiffTag tag, std::int64_t absent = 0) {
  return tiff_field(bytes, tag).value_or(TiffField{.value = absent}).value;
}

}  // namespace keel::data
