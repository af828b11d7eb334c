#include "data/codecs/plugin/decoders.h"

namespace keel::data {

const PhotoDecoder* keel_photo_decoder(PhotoFormat format) {
  return std::array{&kHeifDecoder, &kAvifDecoder, &kJpegXlDecoder, &kJpeg2000Decoder}.at(
      static_cast<std::size_t>(format));
}

}  // namespace keel::data
