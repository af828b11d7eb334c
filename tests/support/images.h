// Images and data sets that tests make up.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/image.h"
#include "support/files.h"

namespace keel::test {

data::Image noise_image(ImageSize size, std::uint64_t seed);

/// Calls skip_test in a build without OpenCV.
void skip_without_opencv();

/// The bytes of a file with that extension, such as ".png". For any but that and ".jpg", calls skip_without_opencv().
std::string encoded(const data::Image& image, const std::string& extension);

/// Writes `per_class` noisy PNGs into `split`/<class>/. A class has its own tint, which follows from its name's first
/// letter, so a model learns to tell a, b and c apart in a few updates.
void write_classes(const TempFolder& folder, const fs::path& split, const std::vector<std::string>& classes,
                   std::int64_t per_class);

/// The bytes of an IDX file of unsigned bytes.
std::string idx_bytes(const std::vector<std::uint32_t>& shape, std::string_view values);

std::string gzipped(std::string_view bytes);

}  // namespace keel::test
