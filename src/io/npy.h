// NumPy's .npy format, version 1.0, for a matrix of fp32 that is written row by row.
#pragma once

#include <spdlog/fmt/fmt.h>

#include <bit>
#include <cstdint>
#include <span>

#include "core/files.h"

namespace keel::io {

/// The file appears, whole, with the last row.
class NpyWriter {
 public:
  NpyWriter(const fs::path& path, std::int64_t rows, std::int64_t columns) : file_(path), rows_left_(rows) {
    static_assert(std::endian::native == std::endian::little);
    // The signature, the version, and the length of the text that pads the header to 128 bytes.
    constexpr std::string_view kStart("\x93NUMPY\x01\x00\x76\x00", 10);
    const auto form = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
    file_.write(fmt::format("{}{:117}\n", kStart, form));
  }

  /// Requires `columns` values.
  void add(std::span<const float> row) {
    file_.write({reinterpret_cast<const char*>(row.data()), row.size_bytes()});
    if (--rows_left_ == 0) file_.commit();
  }

 private:
  AtomicFile file_;
  std::int64_t rows_left_;
};

}  // namespace keel::io
