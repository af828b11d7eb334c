// Decodes HEIC with libheif, which joins the tiles, and crops, turns and mirrors the image as its properties say.
// Phones repeat the turn in the EXIF data, so that is not applied again.
#include <libheif/heif.h>

#include <cmath>
#include <memory>

#include "data/codecs/plugin/decoders.h"

namespace keel::data {
namespace {

/// A sample of that many bits on a scale of 8.
std::uint8_t to_byte(std::int64_t value, std::int64_t bits) {
  const std::int64_t most = (std::int64_t{1} << bits) - 1;
  return static_cast<std::uint8_t>(((std::clamp<std::int64_t>(value, 0, most) * 255) + (most / 2)) / most);
}

class HeifReader {
 public:
  explicit HeifReader(const ImageFile& file) : file_(file) {
    [[maybe_unused]] static const heif_error kStarted = heif_init(nullptr);
    context_.reset(heif_context_alloc());
    heif_context_set_max_decoding_threads(context_.get(), 0);
    check(heif_context_read_from_memory_without_copy(context_.get(), file.bytes.data(), file.bytes.size(), nullptr));
    heif_image_handle* primary = nullptr;
    check(heif_context_get_primary_image_handle(context_.get(), &primary));
    handle_.reset(primary);
  }

  [[nodiscard]] ImageHeader header() const {
    return {.size = {.height = heif_image_handle_get_height(handle_.get()),
                     .width = heif_image_handle_get_width(handle_.get())},
            .transparent = heif_image_handle_has_alpha_channel(handle_.get()) != 0};
  }

  /// libheif would drop the low bits before it converts the colours, so a deep image is decoded in full.
  [[nodiscard]] Raster decode() const {
    const bool has_alpha = file_.header.transparent;
    const bool is_deep = heif_image_handle_get_luma_bits_per_pixel(handle_.get()) > 8;
    const heif_chroma shallow = has_alpha ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB;
    const heif_chroma deep = has_alpha ? heif_chroma_interleaved_RRGGBBAA_LE : heif_chroma_interleaved_RRGGBB_LE;
    // This also holds for each tile, of which the header says nothing.
    heif_context_set_maximum_image_size_limit(context_.get(), static_cast<int>(std::sqrt(kMaxImagePixels)) + 1);
    heif_image* decoded = nullptr;
    check(heif_decode_image(handle_.get(), &decoded, heif_colorspace_RGB, is_deep ? deep : shallow, nullptr));
    const std::unique_ptr<heif_image, void (*)(const heif_image*)> image(decoded, heif_image_release);

    Raster raster{.size = {.height = heif_image_get_height(decoded, heif_channel_interleaved),
                           .width = heif_image_get_width(decoded, heif_channel_interleaved)},
                  .channels = has_alpha ? 4 : 3,
                  .premultiplied = heif_image_handle_is_premultiplied_alpha(handle_.get()) != 0};
    const int bits = heif_image_get_bits_per_pixel_range(decoded, heif_channel_interleaved);
    int stride = 0;
    const std::uint8_t* row = heif_image_get_plane_readonly(decoded, heif_channel_interleaved, &stride);
    if (row == nullptr || raster.size != file_.header.size || is_deep != (bits > 8)) file_.refuse();
    std::uint8_t* to = allocate_samples<std::uint8_t>(raster);
    const std::int64_t count = raster.size.width * raster.channels;
    for (std::int64_t y = 0; y < raster.size.height; ++y, row += stride, to += count) {
      if (!is_deep) std::copy_n(row, count, to);
      for (std::int64_t i = 0; is_deep && i < count; ++i) to[i] = to_byte(row[2 * i] + (256 * row[(2 * i) + 1]), bits);
    }
    return raster;
  }

 private:
  void check(const heif_error& error) const {
    if (error.code != heif_error_Ok) file_.refuse();
  }

  const ImageFile& file_;
  std::unique_ptr<heif_context, void (*)(heif_context*)> context_{nullptr, heif_context_free};
  std::unique_ptr<heif_image_handle, void (*)(const heif_image_handle*)> handle_{nullptr, heif_image_handle_release};
};

}  // namespace

const PhotoDecoder kHeifDecoder{.header = [](const ImageFile& file) { return HeifReader(file).header(); },
                                .decode = [](const ImageFile& file) { return HeifReader(file).decode(); }};

}  // namespace keel::data
