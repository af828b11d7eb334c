#include <png.h>

#include <algorithm>
#include <csetjmp>
#include <new>

#include "data/codecs.h"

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

  std::optional<Image> read(ImageSize size) {
    if (info_ == nullptr) throw std::bad_alloc();
    // An error jumps here over the calls below, so they hold nothing that has a destructor.
    if (setjmp(png_jmpbuf(png_)) != 0) return std::nullopt;
    read_rows(size);
    return std::move(image_);
  }

 private:
  static void feed(png_structp png, png_bytep to, std::size_t count) {
    auto& unread = *static_cast<std::string_view*>(png_get_io_ptr(png));
    if (count > unread.size()) png_error(png, "cut short");
    std::copy_n(unread.begin(), count, to);
    unread.remove_prefix(count);
  }

  void read_rows(ImageSize size) {
    png_set_read_fn(png_, &unread_, feed);
    png_set_user_limits(png_, kMaxImagePixels, kMaxImagePixels);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // profiles, text and the like
    png_read_info(png_, info_);
    if (size != ImageSize{.height = png_get_image_height(png_, info_), .width = png_get_image_width(png_, info_)}) {
      png_error(png_, "the header is not first");
    }
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    image_ = Image(size);
    for (int pass = 0; pass < passes; ++pass) {
      for (std::int64_t y = 0; y < size.height; ++y) png_read_row(png_, image_.at(y), nullptr);
    }
  }

  std::string_view unread_;
  png_structp png_;
  png_infop info_;
  Image image_;
};

}  // namespace

std::optional<Image> decode_png(std::string_view bytes, ImageSize size) { return PngReader(bytes).read(size); }

}  // namespace keel::data
