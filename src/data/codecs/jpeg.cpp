// Decodes a box of a JPEG, and encodes an image, with libjpeg-turbo. A file is damaged if a scan holds too few or too
// many blocks, an invalid code, or a restart marker out of turn. Bytes between headers or after the end are harmless,
// as is padding of one value behind a scan. JPEG has no checksum, so other wrong bytes go unnoticed.
#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <new>

#include "core/bytes.h"
#include "data/codecs/codecs.h"

// It needs <cstdio> before it.
#include <jpeglib.h>

// Its numbers depend on the version that jpeglib.h declares.
#include <jerror.h>

namespace keel::data {
namespace {

/// The codes from one marker to the next.
class RestartInterval {
 public:
  /// Takes them, and that marker, from the front of `rest`.
  RestartInterval(std::string_view& rest, const jpeg_decompress_struct& info) : info_(info) {
    while (!rest.empty()) {
      const std::size_t escape = std::min(rest.find('\xff'), rest.size());
      const std::size_t code = std::min(rest.find_first_not_of('\xff', escape), rest.size());
      const bool is_stuffed = code < rest.size() && rest[code] == 0;
      bytes_ += rest.substr(0, escape + (is_stuffed ? 1 : 0));
      ends_in_restart_ = big_endian(rest, code, 1) / 8 == JPEG_RST0 / 8;
      rest.remove_prefix(std::min(code + 1, rest.size()));
      if (!is_stuffed) break;
    }
  }

  /// Whether nothing is left but the ones that fill the last byte.
  [[nodiscard]] bool at_end() const {
    const std::int64_t left = bits_left();
    if (left < 0 || left >= 8) return false;
    const std::int64_t ones = (1 << left) - 1;
    return (big_endian(bytes_, at_ / 8, 1) & ones) == ones;
  }

  [[nodiscard]] bool ends_in_restart() const { return ends_in_restart_; }
  [[nodiscard]] bool ran_out() const { return bits_left() < 0; }

  /// False if no whole and valid unit follows.
  bool skip_unit() {
    for (int block = 0; block < info_.blocks_in_MCU; ++block) {
      if (!skip_block(*info_.cur_comp_info[info_.MCU_membership[block]])) return false;
    }
    return !ran_out();
  }

 private:
  static constexpr int kNoSymbol = -1;

  [[nodiscard]] std::int64_t bits_left() const { return (8 * std::ssize(bytes_)) - at_; }

  /// The codes of one length are consecutive numbers, and follow on the shorter ones.
  int read_symbol(const JHUFF_TBL& table) {
    constexpr int kLongestCode = 16;
    std::int64_t rank = 0;
    std::int64_t shorter = 0;
    for (int length = 1; length <= kLongestCode; ++length) {
      rank = (2 * rank) + ((big_endian(bytes_, at_ / 8, 1) >> (7 - (at_ % 8))) & 1);
      ++at_;
      if (rank < table.bits[length]) return table.huffval[shorter + rank];
      rank -= table.bits[length];
      shorter += table.bits[length];
    }
    return kNoSymbol;
  }

  /// A symbol gives the number of zeros before a coefficient, and the number of its bits, which follow.
  bool skip_block(const jpeg_component_info& component) {
    constexpr int kSixteenZeros = 0xf0;
    const int dc_bits = read_symbol(*info_.dc_huff_tbl_ptrs[component.dc_tbl_no]);
    if (dc_bits == kNoSymbol) return false;
    at_ += dc_bits;
    for (int place = 1; place < DCTSIZE2; ++place) {
      const int symbol = read_symbol(*info_.ac_huff_tbl_ptrs[component.ac_tbl_no]);
      if (symbol == kNoSymbol) return false;
      const int bits = symbol % 16;
      if (bits == 0 && symbol != kSixteenZeros) break;
      place += symbol / 16;
      if (bits > 0 && place >= DCTSIZE2) return false;
      at_ += bits;
    }
    return true;
  }

  const jpeg_decompress_struct& info_;
  std::string bytes_;
  bool ends_in_restart_ = false;
  /// In bits.
  std::int64_t at_ = 0;
};

/// Counts the units that are left in the interval. Gives 0 if anything else is left.
std::int64_t surplus_units(RestartInterval& interval) {
  std::int64_t units = 0;
  for (; !interval.at_end(); ++units) {
    if (!interval.skip_unit()) return 0;
  }
  return units;
}

/// Tells wrong bytes from the slips of encoders, for which libjpeg gives the same warnings. It walks the codes of a
/// JPEG's one sequential Huffman scan, which begins `bytes`, and which `info` has decoded.
/// Codes fall back into step soon after wrong bytes, so a damaged scan holds too few or too many whole units (MCUs).
/// Bytes behind the last unit that are no units are harmless, as is a last unit that lacks its end.
bool scan_holds_its_image(std::string_view bytes, const jpeg_decompress_struct& info) {
  std::int64_t left = std::int64_t{info.MCUs_per_row} * info.MCU_rows_in_scan;
  std::int64_t surplus = 0;
  for (bool goes_on = true; goes_on;) {
    RestartInterval interval(bytes, info);
    const std::int64_t after = info.restart_interval == 0 ? 0 : std::max<std::int64_t>(left - info.restart_interval, 0);
    for (; left > after; --left) {
      if (interval.at_end()) return false;
      if (!interval.skip_unit()) return left == 1 && interval.ran_out();
    }
    surplus += surplus_units(interval);
    if (surplus > 0 && left > 0) return false;
    goes_on = left > 0 || interval.ends_in_restart();
  }
  // An encoder that works on strips of 16 lines has a row of units to spare if the image ends in half a strip.
  const bool may_have_spare_row = info.max_v_samp_factor == 1 && info.MCU_rows_in_scan % 2 == 1;
  return surplus == 0 || (may_have_spare_row && surplus == info.MCUs_per_row);
}

/// libjpeg's defaults, the accurate integer transform and smooth upsampling of chroma, are also Pillow's.
class JpegReader {
 public:
  explicit JpegReader(const ImageFile& file) : file_(file) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = [](j_common_ptr info) {
      std::longjmp(static_cast<JpegReader*>(info->client_data)->on_error_, 1);
    };
    errors_.emit_message = [](j_common_ptr info, int level) {
      if (level < 0) static_cast<JpegReader*>(info->client_data)->note_warning();
    };
  }
  ~JpegReader() { jpeg_destroy_decompress(&info_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  Image read(const Box& box) {
    // An error jumps here over the calls below, so they hold nothing that has a destructor.
    if (setjmp(on_error_) != 0) {
      if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();  // no fault of the file
      file_.refuse();
    }
    start(box);
    const bool whole = box.size == ImageSize{.height = info_.output_height, .width = info_.output_width};
    if (!whole && !smooths_blocks()) skip_to(box);
    read_rows(box);
    if (jpeg_has_multiple_scans(&info_) == FALSE) finish_scan();  // several are all read before the first row
    if (is_in_doubt_ && !is_damaged_) is_damaged_ = !scan_holds_its_image(scan_, info_);
    if (is_damaged_) file_.refuse("is damaged: its scan holds wrong bytes");
    return std::move(image_);
  }

 private:
  static constexpr int kStripRows = 16;
  static constexpr int kInks = 4;

  void start(const Box& box) {
    jpeg_create_decompress(&info_);
    jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(file_.bytes.data()), file_.bytes.size());
    jpeg_read_header(&info_, TRUE);
    if (box.top + box.size.height > info_.image_height || box.left + box.size.width > info_.image_width ||
        std::int64_t{info_.image_height} * info_.image_width > kMaxImagePixels || info_.data_precision != 8) {
      file_.refuse();
    }
    // A lossless file has its predictor where others have the first coefficient.
    const bool is_sequential_huffman = info_.arith_code == FALSE && info_.Ss == 0;
    if (is_sequential_huffman && jpeg_has_multiple_scans(&info_) == FALSE) scan_ = unread();
    jpeg_start_decompress(&info_);
    if (info_.output_components == 2 || info_.output_components > kInks) file_.refuse();
  }

  [[nodiscard]] std::string_view unread() const {
    return {reinterpret_cast<const char*>(info_.src->next_input_byte), info_.src->bytes_in_buffer};
  }

  /// Warnings about headers, and about bytes between them, do not touch the pixels.
  void note_warning() {
    if (info_.input_scan_number == 0) return;
    const int code = errors_.msg_code;
    if (code == JWRN_HIT_MARKER || (code == JWRN_EXTRANEOUS_DATA && !passed_over_filler())) {
      (scan_.empty() ? is_damaged_ : is_in_doubt_) = true;
    }
    if (code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC || code == JWRN_JPEG_EOF) is_damaged_ = true;
#ifdef D_ARITH_CODING_SUPPORTED
    if (code == JWRN_ARITH_BAD_CODE) is_damaged_ = true;
#endif
  }

  /// Whether the bytes that libjpeg has just passed over, on its way to a marker, all have one value.
  [[nodiscard]] bool passed_over_filler() const {
    const std::string_view read(file_.bytes.data(), file_.bytes.size() - std::min(unread().size(), file_.bytes.size()));
    const std::string_view passed =
        read.substr(read.size() - std::min<std::size_t>(errors_.msg_parm.i[0], read.size()));
    return std::ranges::adjacent_find(passed, std::not_equal_to()) == passed.end();
  }

  /// Wrong bytes show at the end of a scan, wherever they lie.
  void finish_scan() {
    if (info_.output_scanline < info_.output_height) {
      // Asked to skip all that is left, libjpeg would not read it.
      jpeg_skip_scanlines(&info_, info_.output_height - 1 - info_.output_scanline);
      JSAMPROW row = strip_.data();
      jpeg_read_scanlines(&info_, &row, 1);
    }
    if (scan_.empty()) {
      jpeg_finish_decompress(&info_);
    } else if (info_.unread_marker == 0 ? !unread().starts_with("\xff\xd9") : info_.unread_marker != JPEG_EOI) {
      is_in_doubt_ = true;
    }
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

  const ImageFile& file_;
  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf on_error_{};
  /// The file from its scan on, if scan_holds_its_image() can check that.
  std::string_view scan_;
  bool is_damaged_ = false;
  bool is_in_doubt_ = false;
  JDIMENSION first_column_ = 0;
  std::vector<std::uint8_t> strip_;
  Image image_;
};

/// Writes with libjpeg's defaults: one scan, and chroma at half the resolution.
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

Image decode_jpeg(const ImageFile& file, const Box& box) { return JpegReader(file).read(box); }

std::string encode_jpeg(const Image& image, int quality) { return JpegWriter().write(image, quality); }

}  // namespace keel::data
