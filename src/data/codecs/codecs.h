// The libraries that decode image files, each kept silent. They expect an header within the limits, and give nothing
// if the bytes cannot be decoded. An Image has the pixels of Pillow's convert("RGB"): no alpha, and the top 8 bits.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

#include "data/codecs/decode.h"
#include "data/codecs/image_header.h"
#include "data/codecs/raster.h"

namespace keel::data {

enum class JpegFault : std::uint8_t { kUndecodable, kWrongBytes };

/// Gives exactly what a full decode has in the box, and only steps through the codes of the rest. Whether it fails does
/// not depend on the box. Of a lossless file, the box must be the whole.
std::variant<Image, JpegFault> decode_jpeg(std::string_view bytes, const Box& box);

std::optional<Image> decode_png(std::string_view bytes, ImageSize size);
std::optional<Raster> decode_png_raster(std::string_view bytes, ImageSize size);

// Only if KEEL_WITH_OPENCV. They apply no orientation but a TIFF file's own.
std::optional<Image> decode_with_opencv(std::string_view bytes, const ImageHeader& header);
std::optional<Raster> decode_raster_with_opencv(std::string_view bytes, const ImageHeader& header);

}  // namespace keel::data
