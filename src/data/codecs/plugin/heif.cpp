// Decodes HEIC with libheif. The image is cropped, turned and mirrored as its properties say. Phones repeat the turn in
// the EXIF data, so that is not applied again.
#include <libheif/heif.h>
#include <libheif/heif_properties.h>

#include <cmath>
#include <memory>
#include <span>

#include "data/codecs/plugin/decoders.h"

namespace keel::data {
namespace {

/// A sample of that many bits on a scale of 8.
std::uint8_t to_byte(std::int64_t value, std::int64_t bits) {
  const std::int64_t most = (std::int64_t{1} << bits) - 1;
  return static_cast<std::uint8_t>(((std::clamp<std::int64_t>(value, 0, most) * 255) + (most / 2)) / most);
}

/// Where the pixels that are shown lie among those that are stored, in bytes.
struct PixelView {
  void mirror_left_and_right() {
    first += (size.width - 1) * to_right;
    to_right = -to_right;
  }
  void transpose() {
    std::swap(to_right, down);
    std::swap(size.width, size.height);
  }

  ImageSize size;
  std::int64_t first = 0;
  std::int64_t to_right = 0;
  std::int64_t down = 0;
};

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
    const std::unique_ptr<heif_decoding_options, void (*)(heif_decoding_options*)> options(
        heif_decoding_options_alloc(), heif_decoding_options_free);
    // libheif 1.19 shifts the chroma of an image that it crops and turns, but fails on deep alpha if it does not.
    const bool is_as_stored = !is_deep || !has_alpha;
    options->ignore_transformations = is_as_stored ? 1 : 0;
    heif_image* decoded = nullptr;
    check(heif_decode_image(handle_.get(), &decoded, heif_colorspace_RGB, is_deep ? deep : shallow, options.get()));
    const std::unique_ptr<heif_image, void (*)(const heif_image*)> image(decoded, heif_image_release);

    const std::int64_t channels = has_alpha ? 4 : 3;
    const int bits = heif_image_get_bits_per_pixel_range(decoded, heif_channel_interleaved);
    int stride = 0;
    const std::uint8_t* stored = heif_image_get_plane_readonly(decoded, heif_channel_interleaved, &stride);
    PixelView view{.size = {.height = heif_image_get_height(decoded, heif_channel_interleaved),
                            .width = heif_image_get_width(decoded, heif_channel_interleaved)},
                   .to_right = channels * (is_deep ? 2 : 1),
                   .down = stride};
    if (is_as_stored) view = shown(view);
    if (stored == nullptr || view.size != file_.header.size || is_deep != (bits > 8)) file_.refuse();
    Raster raster{.size = view.size,
                  .channels = channels,
                  .premultiplied = heif_image_handle_is_premultiplied_alpha(handle_.get()) != 0};
    std::uint8_t* to = allocate_samples<std::uint8_t>(raster);
    for (std::int64_t y = 0; y < view.size.height; ++y) {
      for (std::int64_t x = 0; x < view.size.width; ++x) {
        const std::uint8_t* from = stored + (view.first + (y * view.down) + (x * view.to_right));
        for (std::int64_t c = 0; c < channels; ++c) {
          *to++ = is_deep ? to_byte(from[2 * c] + (256 * from[(2 * c) + 1]), bits) : from[c];
        }
      }
    }
    return raster;
  }

 private:
  /// Applies the image's properties in their order.
  [[nodiscard]] PixelView shown(PixelView view) const {
    const heif_context* const context = context_.get();
    const heif_item_id item = heif_image_handle_get_item_id(handle_.get());
    std::array<heif_property_id, 8> properties{};
    const int count = heif_item_get_transformation_properties(context, item, properties.data(), properties.size());
    for (const heif_property_id property : std::span(properties).first(count)) {
      const heif_item_property_type type = heif_item_get_property_type(context, item, property);
      if (type == heif_item_property_type_transform_rotation) {
        for (int angle = heif_item_get_property_transform_rotation_ccw(context, item, property); angle > 0;
             angle -= 90) {
          view.mirror_left_and_right();
          view.transpose();
        }
      } else if (type == heif_item_property_type_transform_mirror) {
        const bool is_vertical = heif_item_get_property_transform_mirror(context, item, property) ==
                                 heif_transform_mirror_direction_vertical;
        if (is_vertical) view.transpose();
        view.mirror_left_and_right();
        if (is_vertical) view.transpose();
      } else {
        int left = 0, top = 0, right = 0, bottom = 0;
        heif_item_get_property_transform_crop_borders(context, item, property, static_cast<int>(view.size.width),
                                                      static_cast<int>(view.size.height), &left, &top, &right, &bottom);
        view.first += (top * view.down) + (left * view.to_right);
        view.size = {.height = view.size.height - top - bottom, .width = view.size.width - left - right};
        if (std::min({left, top, right, bottom}) < 0 || view.size.height < 1 || view.size.width < 1) file_.refuse();
      }
    }
    return view;
  }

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
