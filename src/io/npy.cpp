#include "io/npy.h"

#include <spdlog/fmt/fmt.h>

#include <bit>

namespace keel::io {

NpyWriter::NpyWriter(const fs::path& path, std::int64_t rows, std::int64_t columns) : file_(path), rows_left_(rows) {
  static_assert(std::endian::native == std::endian::little);
  // The signature, the version, and the length of the text that pads the header to 128 bytes.
  constexpr std::string_view kStart("\x93NUMPY\x01\x00\x76\x00", 10);
  const std::string form =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
  file_.write(fmt::format("{}{:117}\n", kStart, form));
}

void NpyWriter::add(std::span<const float> row) {
  file_.write({reinterpret_cast<const char*>(row.data()), row.size_bytes()});
  if (--rows_left_ == 0) file_.commit();
}

}  // namespace keel::io
