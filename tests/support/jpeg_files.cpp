#include "support/jpeg_files.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <vector>

// It needs <cstdio> before it.
#include <jpeglib.h>

namespace keel::test {

std::string jpeg_file(const data::Image& image, const JpegKind& kind) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &bytes, &size);

  const bool has_inks = kind.colours >= JpegKind::Colours::kCmyk;
  info.image_height = image.size.height;
  info.image_width = image.size.width;
  info.input_components = has_inks ? 4 : 3;
  info.in_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  jpeg_set_defaults(&info);
  constexpr std::array kSpaces{JCS_YCbCr, JCS_GRAYSCALE, JCS_RGB, JCS_CMYK, JCS_YCCK};
  jpeg_set_colorspace(&info, kSpaces.at(static_cast<std::size_t>(kind.colours)));
  jpeg_set_quality(&info, kind.quality, TRUE);
  std::array<jpeg_scan_info, 4> channel_scans{};
  for (int c = 0; c < info.num_components; ++c) {
    info.comp_info[c].h_samp_factor = c == 0 ? kind.across : 1;
    info.comp_info[c].v_samp_factor = c == 0 ? kind.down : 1;
    channel_scans.at(c) = {.comps_in_scan = 1, .component_index = {c}, .Se = DCTSIZE2 - 1};
  }
  info.restart_interval = kind.restart_interval;
  info.arith_code = kind.arithmetic ? TRUE : FALSE;
  if (kind.scans == JpegKind::Scans::kPerChannel) {
    info.scan_info = channel_scans.data();
    info.num_scans = info.num_components;
  } else if (kind.scans != JpegKind::Scans::kOne) {
    jpeg_simple_progression(&info);
    if (kind.scans == JpegKind::Scans::kUnfinished) info.num_scans = 2;
  }

  jpeg_start_compress(&info, TRUE);
  std::vector<std::uint8_t> row(image.size.width * info.input_components, 128);
  for (std::int64_t y = 0; y < image.size.height; ++y) {
    for (std::int64_t x = 0; x < image.size.width; ++x) {
      std::copy_n(image.at(y, x), data::kChannels, &row[x * info.input_components]);
    }
    JSAMPROW rows = row.data();
    jpeg_write_scanlines(&info, &rows, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(bytes, bytes + size);
  std::free(bytes);
  return file;
}

}  // namespace keel::test
