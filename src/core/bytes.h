// Reads the integers of binary file formats.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace keel {

/// The unsigned number in `count` bytes from `at`, most significant first. Bytes past the end count as zero.
constexpr std::int64_t big_endian(std::string_view bytes, std::size_t at, std::size_t count) {
  std::int64_t number = 0;
  for (std::size_t i = at; i < at + count; ++i) {
    number = (number * 256) + (i < bytes.size() ? static_cast<unsigned char>(bytes[i]) : 0);
  }
  return number;
}

/// The same, least significant first.
constexpr std::int64_t little_endian(std::string_view bytes, std::size_t at, std::size_t count) {
  std::int64_t number = 0;
  for (std::size_t i = count; i-- > 0;) number = (number * 256) + big_endian(bytes, at + i, 1);
  return number;
}

/// The lowest `count` bytes of the number, least significant first.
inline std::string to_little_endian(std::uint64_t number, std::size_t count) {
  std::string bytes;
  for (; bytes.size() < count; number >>= 8U) bytes += static_cast<char>(number & 0xffU);
  return bytes;
}

}  // namespace keel
