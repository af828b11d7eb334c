#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <new>
#include <vector>

#include "data/codecs.h"

// It needs <cstdio> before it.
#include <jpeglib.h>

// Its numbers depend on the version that jpeglib.h declares.
#include <jerror.h>

namespace keel::data {
namespace {

/// libjpeg's defaults, the accurate integer transform and smooth upsampling of chroma, are also Pillow's.
class JpegReader {
 public:
  JpegReader() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = &on_error_;
    errors_.error_exit = [](j_common_ptr info) { std::longjmp(*static_cast<std::jmp_buf*>(info->client_data), 1); };
    errors_.output_message = [](j_common_ptr /*info*/) {};
  }
  ~JpegReader() { jpeg_destroy_decompress(&info_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  std::optional<Image> read(std::string_view bytes, const Box& box) {
    // An error jumps here over the calls below, so they hold nothing that has a destructor.
    if (setjmp(on_error_) != 0) {
      if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();  // no fault of the file
      return std::nullopt;
    }
    if (!start(bytes, box)) return std::nullopt;
    const bool whole = box.size == ImageSize{.height = info_.output_height, .width = info_.output_width};
    if (!whole && !smooths_blocks()) skip_to(box);
    read_rows(box);
    return std::move(image_);
  }

 private:
  static constexpr int kStripRows = 16;
  static constexpr int kInks = 4;

  bool start(std::string_view bytes, const Box& box) {
    jpeg_create_decompress(&info_);
    jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_read_header(&info_, TRUE);
    if (box.top + box.size.height > info_.image_height || box.left + box.size.width > info_.image_width ||
        std::int64_t{info_.image_height} * info_.image_width > kMaxImagePixels || info_.data_precision != 8) {
      return false;
    }
    jpeg_start_decompress(&info_);
    return info_.output_components != 2 && info_.output_components <= kInks;
  }

  /// Where a progressive file lacks some scans, libjpeg guesses them from the blocks around, which a crop would hide.
  [[nodiscard]] bool smooths_blocks() const {
    if (info_.coef_bits == nullptr) return false;
    return std::any_of(info_.coef_bits, info_.coef_bits + info_.num_components, [](const auto& missing_bits) {
      return std::ranges::any_of(missing_bits, [](int bits) { return bits != 0; });
    });
  }

  void skip_to(const Box& box) {
    // Upsampling takes the crop's edge for the image's, and changes its method below three samples of chroma.
    const std::int64_t margin = info_.max_h_samp_factor > 1 ? std::int64_t{2} * info_.max_h_samp_factor : 0;
    first_column_ = std::max<std::int64_t>(box.left - margin, 0);
    JDIMENSION width = std::min<std::int64_t>(box.left + box.size.width + margin, info_.output_width) - first_column_;
    jpeg_crop_scanline(&info_, &first_column_, &width);
    jpeg_skip_scanlines(&info_, box.top);
  }

  void read_rows(const Box& box) {
    constexpr std::int64_t kAlignment = 64;
    const std::int64_t step = info_.output_components;
    const std::int64_t stride = ((info_.output_width * step) + kAlignment - 1) / kAlignment * kAlignment;
    strip_.resize(kStripRows * stride);
    std::array<JSAMPROW, kStripRows> rows{};
    for (int i = 0; i < kStripRows; ++i) rows.at(i) = strip_.data() + (i * stride);
    image_ = Image(box.size);

    const std::int64_t end = box.top + box.size.height;
    for (std::int64_t y = info_.output_scanline; y < end;) {
      const JDIMENSION count = jpeg_read_scanlines(&info_, rows.data(), std::min<std::int64_t>(kStripRows, end - y));
      for (JDIMENSION i = 0; i < count; ++i, ++y) {
        if (y >= box.top) to_rgb(rows.at(i) + ((box.left - first_column_) * step), image_.at(y - box.top));
      }
    }
  }

  void to_rgb(const std::uint8_t* from, std::uint8_t* to) const {
    const std::int64_t width = image_.size.width;
    if (info_.output_components == kChannels) {
      std::copy_n(from, width * kChannels, to);
    } else if (info_.output_components == 1) {
      for (std::int64_t x = 0; x < width; ++x, to += kChannels) to[0] = to[1] = to[2] = from[x];
    } else {
      // Inks are stored inverted, as Adobe's programs write them, so a colour is its ink times black's.
      for (std::int64_t x = 0; x < width; ++x, from += kInks) {
        for (int c = 0; c < kChannels; ++c) *to++ = static_cast<std::uint8_t>(((from[c] * from[3]) + 127) / 255);
      }
    }
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf on_error_{};
  JDIMENSION first_column_ = 0;
  std::vector<std::uint8_t> strip_;
  Image image_;
};

}  // namespace

std::optional<Image> decode_jpeg(std::string_view bytes, const Box& box) { return JpegReader().read(bytes, box); }

}  // namespace keel::data
