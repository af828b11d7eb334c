#pragma once

#include <cstdint>
#include <filesystem>

#include "data/image.h"

namespace keel::data {

inline constexpr std::int64_t kMaxImageFileBytes = std::int64_t{512} * 1024 * 1024;
inline constexpr std::int64_t kMaxImagePixels = 200'000'000;

enum class Exif : bool { kIgnore, kApply };

/// Throws InputError in a build without OpenCV. Call it before a loader would take each file for a damaged one.
void require_decoder();

/// The format is taken from the bytes, whatever the name. Throws InputError for a file that is unreadable, cut short
/// or beyond the limits.
Image read_image(const std::filesystem::path& file, Exif exif);

}  // namespace keel::data
