// The libraries that decode image files, each kept silent. All give the pixels of Pillow's convert("RGB"), or nothing
// if the bytes cannot be decoded. They expect an outline within the limits.
#pragma once

#include <optional>
#include <string_view>

#include "data/decode.h"
#include "data/outline.h"

namespace keel::data {

/// Decodes little more than the box, and gives exactly what a full decode has there. Whether it fails does not depend
/// on the box: libjpeg only warns of faults within a scan, and reads all the scans of a file before its first row.
/// Of a lossless file, the box must be the whole.
std::optional<Image> decode_jpeg(std::string_view bytes, const Box& box);

std::optional<Image> decode_png(std::string_view bytes, ImageSize size);

/// Only if KEEL_WITH_OPENCV. It applies EXIF data only where the outline has none.
std::optional<Image> decode_with_opencv(std::string_view bytes, const Outline& outline, Exif exif);

}  // namespace keel::data
