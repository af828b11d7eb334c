// What the decoders of the plugin share. None of them spreads its work over threads, since the loader's workers do.
#pragma once

#include "data/codecs/photos.h"

namespace keel::data {

extern const PhotoDecoder kHeifDecoder, kAvifDecoder, kJpegXlDecoder, kJpeg2000Decoder;

/// Whether data.levels applies to unsigned samples of that many bits, as it does in a PNG or a TIFF of 16. Colour of 10
/// or 12 bits is a photograph's, whose white is its greatest value.
inline bool has_levels(std::int64_t bits, bool is_grey) { return bits > 8 && (is_grey || bits >= 16); }

/// Gives the raster the samples for its size and channels, and returns the first.
template <class Value>
Value* allocate_samples(Raster& raster) {
  return raster.samples.emplace<std::vector<Value>>(raster.size.height * raster.size.width * raster.channels).data();
}

}  // namespace keel::data
