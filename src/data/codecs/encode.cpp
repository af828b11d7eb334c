#include "data/codecs/encode.h"

#include <png.h>
#include <spdlog/fmt/fmt.h>

#include <csetjmp>
#include <cstdio>
#include <cstdlib>

#include "keel/error.h"

// It needs <cstdio> before it.
#include <jpeglib.h>

namespace keel::data {
namespace {

[[noreturn]] void refuse_to_encode(const Image& image, std::string_view extension) {
  throw InputError(fmt::format("{} x {} pixels do not fit a {} file.", image.size.width, image.size.height, extension),
                   "Choose a smaller size.");
}

/// With libjpeg's defaults: one scan, and chroma at half the resolution.
class JpegWriter {
 public:
  JpegWriter() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = &on_error_;
    errors_.error_exit = [](j_common_ptr info) { std::longjmp(*static_cast<std::jmp_buf*>(info->client_data), 1); };
  }
  ~JpegWriter() {
    if (info_.dest != nullptr) info_.dest->term_destination(&info_);  // or `bytes_` may be a buffer that it outgrew
    jpeg_destroy_compress(&info_);
    std::free(bytes_);
  }
  JpegWriter(const JpegWriter&) = delete;
  JpegWriter& operator=(const JpegWriter&) = delete;

  std::string write(const Image& image, int quality) {
    // An error jumps here over the calls below, so they hold nothing that has a destructor.
    if (setjmp(on_error_) != 0) refuse_to_encode(image, ".jpg");
    jpeg_create_compress(&info_);
    jpeg_mem_dest(&info_, &bytes_, &size_);
    info_.image_height = image.size.height;
    info_.image_width = image.size.width;
    info_.input_components = kChannels;
    info_.in_color_space = JCS_RGB;
    jpeg_set_defaults(&info_);
    jpeg_set_quality(&info_, quality, /*force_baseline=*/TRUE);
    jpeg_start_compress(&info_, TRUE);
    while (info_.next_scanline < info_.image_height) {
      auto* row = const_cast<JSAMPLE*>(image.at(info_.next_scanline, 0));
      jpeg_write_scanlines(&info_, &row, 1);
    }
    jpeg_finish_compress(&info_);
    return {bytes_, bytes_ + size_};
  }

 private:
  jpeg_compress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf on_error_{};
  unsigned char* bytes_ = nullptr;
  unsigned long size_ = 0;
};

}  // namespace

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

std::string encode_jpeg(const Image& image, int quality) { return JpegWriter().write(image, quality); }

}  // namespace keel::data
