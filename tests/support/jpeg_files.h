// JPEG files of the kinds that OpenCV does not write.
#pragma once

#include <cstdint>
#include <string>

#include "data/image.h"

namespace keel::test {

struct JpegKind {
  enum class Colours : std::uint8_t { kYCbCr, kGrey, kRgb, kCmyk, kYcck };
  enum class Scans : std::uint8_t { kOne, kProgressive, kUnfinished, kPerChannel };

  Colours colours = Colours::kYCbCr;
  /// Samples of the first channel for each one of the others.
  int across = 1;
  int down = 1;
  Scans scans = Scans::kOne;
  /// In units of coding; 0 for no restart markers.
  int restart_interval = 0;
  bool arithmetic = false;
  int quality = 90;
};

/// With four inks, the channels are stored as the first three, and black as 128.
std::string jpeg_file(const data::Image& image, const JpegKind& kind);

}  // namespace keel::test
