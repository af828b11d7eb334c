#include "support/raw_images.h"

#include <zlib.h>

#include <array>

namespace keel::test {
namespace {

std::string high_byte_first(std::uint64_t value, int count) {
  std::string bytes;
  for (int i = count; i-- > 0;) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

std::string png_chunk(const std::string& type, const std::string& data) {
  const std::string summed = type + data;
  const uLong sum = crc32(0, reinterpret_cast<const Bytef*>(summed.data()), summed.size());
  return high_byte_first(data.size(), 4) + summed + high_byte_first(sum, 4);
}

}  // namespace

std::string png_file(ImageSize size, int bits, const std::vector<int>& samples) {
  constexpr std::array<char, 4> kColourTypes{0, 4, 2, 6};
  const std::size_t per_row = samples.size() / size.height;
  std::string rows;
  for (std::size_t i = 0; i < samples.size(); ++i) {
    if (i % per_row == 0) rows += '\0';  // no filter
    rows += high_byte_first(samples[i], bits / 8);
  }
  uLongf length = compressBound(rows.size());
  std::string packed(length, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &length, reinterpret_cast<const Bytef*>(rows.data()), rows.size());
  const std::string header = high_byte_first(size.width, 4) + high_byte_first(size.height, 4) +
                             std::string{static_cast<char>(bits), kColourTypes.at((per_row / size.width) - 1), 0, 0, 0};
  return "\x89PNG\r\n\x1a\n" + png_chunk("IHDR", header) + png_chunk("IDAT", packed.substr(0, length)) +
         png_chunk("IEND", "");
}

std::string tiff_file(const std::map<std::uint16_t, std::uint16_t>& fields, const std::string& pixels) {
  const auto numbers = [](std::initializer_list<std::size_t> values) {
    std::string bytes;
    for (const std::size_t value : values) bytes += {static_cast<char>(value), static_cast<char>(value >> 8U)};
    return bytes;
  };
  std::string bytes = "II" + numbers({42, 8 + pixels.size(), 0}) + pixels + numbers({fields.size()});
  for (const auto& [tag, value] : fields) bytes += numbers({tag, 3, 1, 0, value, 0});
  return bytes + numbers({0, 0});
}

std::string with_exif_orientation(std::string jpeg, char orientation) {
  using namespace std::string_literals;
  return jpeg.insert(2, "\xff\xe1\0\x22"s + "Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"s + orientation +
                            "\0\0\0\0\0\0\0"s);
}

}  // namespace keel::test
