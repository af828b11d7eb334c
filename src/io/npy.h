// NumPy's .npy format, version 1.0, for a matrix of fp32 that is written row by row.
#pragma once

#include <cstdint>
#include <span>

#include "core/files.h"

namespace keel::io {

/// The file appears, whole, with the last row.
class NpyWriter {
 public:
  NpyWriter(const fs::path& path, std::int64_t rows, std::int64_t columns);

  /// Requires `columns` values.
  void add(std::span<const float> row);

 private:
  AtomicFile file_;
  std::int64_t rows_left_;
};

}  // namespace keel::io
