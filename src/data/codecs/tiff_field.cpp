#include "data/codecs/tiff_field.h"

#include <algorithm>

#include "core/bytes.h"

namespace keel::data {
namespace {

constexpr std::int64_t kClassicTiff = 42;
constexpr std::int64_t kBigTiff = 43;

/// Saturates at 2^48, which is beyond any file or image.
std::int64_t tiff_number(std::string_view bytes, std::size_t at, std::size_t count) {
  constexpr std::int64_t kMost = std::int64_t{1} << 48;
  const bool little = bytes.starts_with("II");
  std::int64_t number = 0;
  for (std::size_t i = 0; i < count; ++i) {
    number = std::min((number * 256) + big_endian(bytes, at + (little ? count - 1 - i : i), 1), kMost);
  }
  return number;
}

/// Zero for a type that is no integer.
std::size_t tiff_integer_bytes(std::int64_t type) {
  if (type == 1 || type == 6) return 1;
  if (type == 3 || type == 8) return 2;
  if (type == 4 || type == 9) return 4;
  return type == 16 || type == 17 ? 8 : 0;
}

}  // namespace

bool is_tiff(std::string_view bytes) {
  const std::int64_t version = tiff_number(bytes, 2, 2);
  return (bytes.starts_with("II") || bytes.starts_with("MM")) && (version == kClassicTiff || version == kBigTiff);
}

// An entry is a tag, a type, a count, and the values or, if they take more than a word, their place.
std::optional<TiffField> tiff_field(std::string_view bytes, TiffTag tag) {
  if (!is_tiff(bytes)) return std::nullopt;
  const bool is_per_sample = tag == TiffTag::kBitsPerSample || tag == TiffTag::kSampleFormat;
  const std::size_t word = tiff_number(bytes, 2, 2) == kBigTiff ? 8 : 4;
  const std::size_t count_bytes = word == 8 ? 8 : 2;
  const std::size_t entry_bytes = 4 + (2 * word);
  const std::size_t directory = tiff_number(bytes, word, word);
  const std::size_t first = directory + count_bytes;
  const std::size_t end = std::min(bytes.size(), first + (tiff_number(bytes, directory, count_bytes) * entry_bytes));
  for (std::size_t entry = first; entry + entry_bytes <= end; entry += entry_bytes) {
    if (tiff_number(bytes, entry, 2) != static_cast<std::int64_t>(tag)) continue;
    const std::size_t width = tiff_integer_bytes(tiff_number(bytes, entry + 2, 2));
    const std::size_t count = tiff_number(bytes, entry + 4, word);
    const std::size_t at = count * width > word ? tiff_number(bytes, entry + 4 + word, word) : entry + 4 + word;
    if (width == 0 || count == 0 || (count > 1 && !is_per_sample) || at + width > bytes.size()) break;
    return TiffField{.value = tiff_number(bytes, at, width), .low_byte = bytes.starts_with("II") ? at : at + width - 1};
  }
  return std::nullopt;
}

}  // namespace keel::data
