// For the layers that link zlib.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <string_view>

namespace keel {

/// The CRC-32 of zip and gzip, which starts from 0.
inline std::uint32_t extend_crc(std::uint32_t so_far, std::string_view bytes) {
  if (bytes.empty()) return so_far;
  return static_cast<std::uint32_t>(crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace keel
