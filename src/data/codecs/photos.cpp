#include "data/codecs/photos.h"

#include "core/bytes.h"
#include "core/system/plugin.h"
#include "keel/error.h"

namespace keel::data {
namespace {

/// The first box of a HEIF file has a main brand, a version, and the brands that the file also conforms to.
std::optional<PhotoFormat> heif_format(std::string_view bytes) {
  const std::string_view box = bytes.substr(0, big_endian(bytes, 0, 4));
  std::optional<PhotoFormat> format;
  for (std::size_t at = 8; at + 4 <= box.size(); at += 4) {
    const std::string_view brand = box.substr(at, 4);
    if (brand == "avif" || brand == "avis") return PhotoFormat::kAvif;
    if (brand == "heic" || brand == "heix" || brand == "mif1") format = PhotoFormat::kHeif;
  }
  return format;
}

std::optional<PhotoFormat> photo_format(std::string_view bytes) {
  constexpr std::size_t kFirstBox = 12;
  if (bytes.starts_with("\xff\x0a")) return PhotoFormat::kJpegXl;
  if (bytes.starts_with("\xff\x4f\xff\x51")) return PhotoFormat::kJpeg2000;
  if (!bytes.starts_with('\0') || bytes.size() < kFirstBox) return std::nullopt;
  const std::string_view type = bytes.substr(4, 4);
  if (type == "JXL ") return PhotoFormat::kJpegXl;
  if (type == "jP  ") return PhotoFormat::kJpeg2000;
  return type == "ftyp" ? heif_format(bytes) : std::nullopt;
}

}  // namespace

const PhotoDecoder* photo_decoder_for(const ImageFile& file) {
  const std::optional<PhotoFormat> format = photo_format(file.bytes);
  if (!format) return nullptr;
  if (!KEEL_WITH_PHOTOS) {
    throw InputError(
        file.name + " is HEIC, AVIF, JPEG XL or JPEG 2000, and this build of Keel has no decoder for those.",
        "Build it with scripts/run.sh, scripts/install.sh or -DKEEL_PHOTOS=ON, or convert the file.");
  }
  static const auto kDecoderOf = plugin_function<decltype(keel_photo_decoder)>("photos", "keel_photo_decoder");
  return kDecoderOf(*format);
}

}  // namespace keel::data
