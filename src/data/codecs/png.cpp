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
  explicit PngReader(std::string_view bytes)
      : unread_(bytes),
        png_(png_create_read_struct(
            PNG_LIBPNG_VER_STRING, nullptr, [](png_structp png, png_const_charp /*text*/) { png_longjmp(png, 1); },
            [](png_structp /*png*/, png_const_charp /*text*/) {})),
        info_(png_create_info_struct(png_)) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  std::optional<Image> read_image(ImageSize size) {
    if (info_ == nullptr) throw std::bad_alloc();
    // An error jumps here over the calls below, so they hold nothing that has a destructor.
    if (setjmp(png_jmpbuf(png_)) != 0) return std::nullopt;
    read_header(size);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    start_rows();
    image_ = Image(size);
    read_rows(image_.pixels.data());
    return std::move(image_);
  }

  std::optional<Raster> read_raster(ImageSize size) {
    if (info_ == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_)) != 0) return std::nullopt;
    read_header(size);
    if (std::endian::native == std::endian::little) png_set_swap(png_);
    start_rows();
    raster_.size = size;
    raster_.channels = png_get_channels(png_, info_);
    const std::int64_t count = size.height * size.width * raster_.channels;
    if (png_get_bit_depth(png_, info_) == 16) {
      read_rows(reinterpret_cast<png_bytep>(raster_.samples.emplace<std::vector<std::uint16_t>>(count).data()));
    } else {
      read_rows(raster_.samples.emplace<std::vector<std::uint8_t>>(count).data());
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

  void read_header(ImageSize size) {
    png_set_read_fn(png_, &unread_, feed);
    png_set_user_limits(png_, kMaxImagePixels, kMaxImagePixels);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // profiles, text and the like
    png_read_info(png_, info_);
    if (size != ImageSize{.height = png_get_image_height(png_, info_), .width = png_get_image_width(png_, info_)}) {
      png_error(png_, "the header is not first");
    }
    png_set_expand(png_);
  }

  void start_rows() {
    passes_ = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
  }

  void read_rows(png_bytep to) {
    const std::size_t stride = png_get_rowbytes(png_, info_);
    for (int pass = 0; pass < passes_; ++pass) {
      for (std::size_t y = 0; y < png_get_image_height(png_, info_); ++y) {
        png_read_row(png_, to + (y * stride), nullptr);
      }
    }
  }

  std::string_view unread_;
  png_structp png_;
  png_infop info_;
  int passes_ = 0;
  Image image_;
  Raster raster_;
};

}  // namespace

std::optional<Image> decode_png(std::string_view bytes, ImageSize size) { return PngReader(bytes).read_image(size); }

std::optional<Raster> decode_png_raster(std::string_view bytes, ImageSize size) {
  return PngReader(bytes).read_raster(size);
}

}  // namespace keel::data
