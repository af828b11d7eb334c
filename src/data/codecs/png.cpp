// Decodes and encodes a PNG with libpng.
#include <png.h>

#include <algorithm>
#include <bit>
#include <csetjmp>
#include <new>

#include "data/codecs/codecs.h"

namespace keel::data {
namespace {

class PngReader {
 public:
  explicit PngReader(const ImageFile& file)
      : file_(file),
        unread_(file.bytes),
        png_(png_create_read_struct(
            PNG_LIBPNG_VER_STRING, nullptr, [](png_structp png, png_const_charp /*text*/) { png_longjmp(png, 1); },
            [](png_structp /*png*/, png_const_charp /*text*/) {})),
        info_(png_create_info_struct(png_)) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  /// Gives the stored channels and depth, or with `as_rgb` three channels of 8 bits.
  Raster read(bool as_rgb) {
    if (info_ == nullptr) throw std::bad_alloc();
    // An error jumps here over the calls below, so they hold nothing that has a destructor.
    if (setjmp(png_jmpbuf(png_)) != 0) file_.refuse();
    png_set_read_fn(png_, &unread_, feed);
    png_set_user_limits(png_, kMaxImagePixels, kMaxImagePixels);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // profiles, text and the like
    png_read_info(png_, info_);
    raster_.size = {.height = png_get_image_height(png_, info_), .width = png_get_image_width(png_, info_)};
    if (raster_.size != file_.header.size) file_.refuse();  // the header is not the first chunk
    png_set_expand(png_);
    if (as_rgb) {
      png_set_strip_16(png_);
      png_set_strip_alpha(png_);
      png_set_gray_to_rgb(png_);
    } else if (std::endian::native == std::endian::little) {
      png_set_swap(png_);
    }
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    raster_.channels = png_get_channels(png_, info_);
    png_byte* const rows = png_get_bit_depth(png_, info_) == 16 ? allocate<std::uint16_t>() : allocate<std::uint8_t>();
    const std::size_t stride = png_get_rowbytes(png_, info_);
    for (int pass = 0; pass < passes; ++pass) {
      for (std::int64_t y = 0; y < raster_.size.height; ++y) png_read_row(png_, rows + (y * stride), nullptr);
    }
    return std::move(raster_);
  }

 private:
  static void feed(png_structp png, png_bytep to, std::size_t count) {
    auto& unread = *static_cast<std::string_view*>(png_get_io_ptr(png));
    if (count > unread.size()) png_error(png, "cut short");
    std::copy_n(unread.begin(), count, to);
    unread.remove_prefix(count);
  }

  template <class Value>
  png_bytep allocate() {
    const std::int64_t count = raster_.size.height * raster_.size.width * raster_.channels;
    return reinterpret_cast<png_bytep>(raster_.samples.emplace<std::vector<Value>>(count).data());
  }

  const ImageFile& file_;
  std::string_view unread_;
  png_structp png_;
  png_infop info_;
  Raster raster_;
};

}  // namespace

Image decode_png(const ImageFile& file) {
  return {file.header.size, std::get<std::vector<std::uint8_t>>(PngReader(file).read(/*as_rgb=*/true).samples)};
}

Raster decode_png_raster(const ImageFile& file) { return PngReader(file).read(/*as_rgb=*/false); }

std::string encode_png(const Image& image) {
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(image.size.width),
                .height = static_cast<png_uint_32>(image.size.height),
                .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, image.pixels.data(), 0, nullptr) == 0) {
    refuse_to_encode(image, ".png");
  }
  return bytes.substr(0, size);
}

}  // namespace keel::data
