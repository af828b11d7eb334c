// The decoders and encoders of each file format, which call libjpeg, libpng and OpenCV and keep them silent.
#pragma once

#include <spdlog/fmt/fmt.h>

#include "data/codecs/decode.h"
#include "keel/error.h"

namespace keel::data {

// The decoders expect a header within the limits, and throw InputError if the bytes cannot be decoded. An Image has the
// pixels of Pillow's convert("RGB"): no alpha, and the top 8 bits.

/// Gives exactly what a full decode has in the box, and only steps through the codes of the rest. Whether it fails does
/// not depend on the box. Of a lossless file, the box must be the whole.
Image decode_jpeg(const ImageFile& file, const Box& box);

Image decode_png(const ImageFile& file);
Raster decode_png_raster(const ImageFile& file);

/// The offset of the byte whose lowest bit gives a GIF's first frame a transparent colour, if it is set.
std::optional<std::size_t> gif_transparency_flag(std::string_view bytes);

// These apply no orientation but a TIFF file's own. In a build without OpenCV they refuse every file.
Image decode_with_opencv(const ImageFile& file);
Raster decode_raster_with_opencv(const ImageFile& file);

std::string encode_png(const Image& image);
/// `quality` is from 1 to 100.
std::string encode_jpeg(const Image& image, int quality);

/// Throws the encoders' InputError for a size that the format cannot hold.
[[noreturn]] inline void refuse_to_encode(const Image& image, std::string_view extension) {
  throw InputError(fmt::format("{} x {} pixels do not fit a {} file.", image.size.width, image.size.height, extension),
                   "Choose a smaller size.");
}

}  // namespace keel::data
