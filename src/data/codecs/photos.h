// HEIC, AVIF, JPEG XL and JPEG 2000. Their decoders are in a plugin, which is loaded when the first such file is met.
// Like those of JPEG and PNG, they give the values that the file stores for red, green and blue, under any profile.
#pragma once

#include "data/codecs/decode.h"

namespace keel::data {

enum class PhotoFormat : std::uint8_t { kHeif, kAvif, kJpegXl, kJpeg2000 };

/// Both throw InputError if the file is damaged.
struct PhotoDecoder {
  /// Allocates nothing for the pixels.
  ImageHeader (*header)(const ImageFile& file);
  /// The primary image, or the first frame. Expects the file's header, within the limits.
  Raster (*decode)(const ImageFile& file);
};

/// Goes by the bytes. Null for other formats. Throws InputError in a build without the plugin.
const PhotoDecoder* photo_decoder_for(const ImageFile& file);

/// In the plugin.
extern "C" const PhotoDecoder* keel_photo_decoder(PhotoFormat format);

}  // namespace keel::data
