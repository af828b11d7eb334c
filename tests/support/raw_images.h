// Image files that are written byte by byte from their standards, with no codec of Keel's.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <type_traits>
#include <vector>

#include "keel/settings.h"

namespace keel::test {

/// Of 8 or 16 bits. The number of samples gives the channels: grey or RGB, and maybe alpha.
std::string png_file(ImageSize size, int bits, const std::vector<int>& samples);

/// Little-endian. The pixels lie at byte 8, before a directory of fields that hold one 16-bit number each.
std::string tiff_file(const std::map<std::uint16_t, std::uint16_t>& fields, const std::string& pixels);

/// Grey, unless `fields` say otherwise. Value is std::uint8_t, std::uint16_t, std::int16_t, std::int32_t or float.
template <class Value>
std::string tiff_of(ImageSize size, const std::vector<Value>& samples,
                    std::map<std::uint16_t, std::uint16_t> fields = {}) {
  const std::string pixels(reinterpret_cast<const char*>(samples.data()), samples.size() * sizeof(Value));
  const int integer_format = std::is_signed_v<Value> ? 2 : 1;
  fields.insert({{256, size.width},
                 {257, size.height},
                 {258, 8 * sizeof(Value)},
                 {262, 1},
                 {273, 8},
                 {277, std::ssize(samples) / (size.height * size.width)},
                 {279, pixels.size()},
                 {339, std::is_floating_point_v<Value> ? 3 : integer_format}});
  return tiff_file(fields, pixels);
}

std::string with_exif_orientation(std::string jpeg, char orientation);

}  // namespace keel::test
