// Decodes AVIF with libavif.
#include <avif/avif.h>
#include <avif/avif_cxx.h>

#include "data/codecs/plugin/decoders.h"

namespace keel::data {
namespace {

avif::DecoderPtr parse_avif(const ImageFile& file) {
  avif::DecoderPtr decoder(avifDecoderCreate());
  if (!decoder) throw std::bad_alloc();
  decoder->strictFlags = AVIF_STRICT_DISABLED;  // early encoders left out boxes that browsers do without
  decoder->imageDimensionLimit = 0;
  decoder->ignoreExif = decoder->ignoreXMP = AVIF_TRUE;
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(file.bytes.data());
  avifResult result = avifDecoderSetIOMemory(decoder.get(), bytes, file.bytes.size());
  if (result == AVIF_RESULT_OK) result = avifDecoderParse(decoder.get());
  if (result == AVIF_RESULT_TRUNCATED_DATA) file.refuse("is cut short");
  if (result != AVIF_RESULT_OK) file.refuse();
  return decoder;
}

/// Viewers go by an AVIF's own properties, a number of quarter turns and then a mirror, and not by its EXIF data.
std::int64_t avif_orientation(const avifImage& image) {
  // By the turns: with no mirror, with top and bottom exchanged, and with left and right.
  constexpr std::array<std::array<int, 3>, 4> kCodes{{{1, 4, 2}, {8, 5, 7}, {3, 2, 4}, {6, 7, 5}}};
  const bool turns = (image.transformFlags & AVIF_TRANSFORM_IROT) != 0;
  const bool mirrors = (image.transformFlags & AVIF_TRANSFORM_IMIR) != 0;
  return kCodes.at(turns ? image.irot.angle % 4 : 0).at(mirrors ? 1 + (image.imir.axis % 2) : 0);
}

ImageHeader avif_header(const ImageFile& file) {
  const avif::DecoderPtr decoder = parse_avif(file);
  return {.size = {.height = decoder->image->height, .width = decoder->image->width},
          .orientation = avif_orientation(*decoder->image),
          .transparent = decoder->alphaPresent == AVIF_TRUE};
}

Raster decode_avif(const ImageFile& file) {
  const avif::DecoderPtr decoder = parse_avif(file);
  if (avifDecoderNextImage(decoder.get()) != AVIF_RESULT_OK) file.refuse();
  avifRGBImage rgb;
  avifRGBImageSetDefaults(&rgb, decoder->image);
  Raster raster{.size = {.height = rgb.height, .width = rgb.width}, .channels = file.header.transparent ? 4 : 3};
  if (raster.size != file.header.size) file.refuse();
  rgb.depth = 8;
  rgb.format = raster.has_alpha() ? AVIF_RGB_FORMAT_RGBA : AVIF_RGB_FORMAT_RGB;
  rgb.pixels = allocate_samples<std::uint8_t>(raster);
  rgb.rowBytes = static_cast<std::uint32_t>(raster.size.width * raster.channels);
  if (avifImageYUVToRGB(decoder->image, &rgb) != AVIF_RESULT_OK) file.refuse();
  return raster;
}

}  // namespace

const PhotoDecoder kAvifDecoder{.header = avif_header, .decode = decode_avif};

}  // namespace keel::data
