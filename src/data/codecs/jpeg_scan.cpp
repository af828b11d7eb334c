// Tells wrong bytes in a JPEG's scan from the slips of encoders. libjpeg gives the same warnings for both.
#include <algorithm>
#include <cstdio>

#include "core/bytes.h"
#include "data/codecs/codecs.h"

// It needs <cstdio> before it.
#include <jpeglib.h>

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

}  // namespace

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

}  // namespace keel::data
