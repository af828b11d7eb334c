// The grid of patches, and the orders in which a scan can visit it.
#pragma once

#include <cstdint>

namespace keel {

/// The patches of an image. Tokens lie in memory row by row.
struct Grid {
  std::int64_t rows = 0;
  std::int64_t columns = 0;

  [[nodiscard]] constexpr std::int64_t tokens() const { return rows * columns; }
  bool operator==(const Grid&) const = default;
};

/// The order in which a recurrence visits the tokens of a grid.
enum class ScanOrder : std::uint8_t { kRows, kRowsReversed, kColumnsReversed, kColumns };

constexpr bool is_by_column(ScanOrder order) {
  return order == ScanOrder::kColumns || order == ScanOrder::kColumnsReversed;
}

constexpr bool is_reversed(ScanOrder order) {
  return order == ScanOrder::kRowsReversed || order == ScanOrder::kColumnsReversed;
}

}  // namespace keel
