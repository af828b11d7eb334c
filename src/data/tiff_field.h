// The fields of a TIFF file's first directory. EXIF data has the same structure.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace keel::data {

enum class TiffTag : std::uint16_t { kWidth = 256, kHeight = 257, kOrientation = 274, kExtraSamples = 338 };

struct TiffField {
  std::int64_t value = 0;
  /// Where the value's least significant byte is.
  std::size_t low_byte = 0;
};

/// Classic or BigTIFF, in either byte order.
bool is_tiff(std::string_view bytes);

/// Empty unless the field is there and holds one integer.
std::optional<TiffField> tiff_field(std::string_view bytes, TiffTag tag);

}  // namespace keel::data
