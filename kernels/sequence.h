// What the kernel of every scan is told about its tensors.
#pragma once

#include <cstdint>

namespace keel::kernels {

/// The type of the token tensors. Each kernel says which it takes.
enum class Element : std::uint8_t { kFloat32, kBFloat16, kFloat64, kFloat16 };

/// Contiguous [B, T, H, N] tensors, seen as B * H independent sequences, and the order in which a scan visits them.
struct Sequences {
  std::int64_t batch = 0;
  std::int64_t tokens = 0;
  std::int64_t heads = 0;
  std::int64_t head_size = 0;
  Element element = Element::kFloat32;
  /// The tokens lie row by row in a grid of this many columns, and the scan goes down each column in turn.
  /// One column therefore means the order of memory. Must divide `tokens`.
  std::int64_t columns = 1;
  bool reversed = false;

  /// For the selective scan alone: `columns` for the directions that cross the first, the number of directions, and
  /// the rank of the projection that makes its step.
  std::int64_t cross_columns = 1;
  std::int64_t directions = 1;
  std::int64_t rank = 1;

  [[nodiscard]] constexpr std::int64_t count() const { return batch * heads; }

  /// The offset, in elements, of token 0 of sequence `index` = image * H + head.
  [[nodiscard]] constexpr std::int64_t start(std::int64_t index) const {
    return ((index / heads * tokens * heads) + (index % heads)) * head_size;
  }

  /// The token that the scan visits at `step`.
  [[nodiscard]] constexpr std::int64_t token(std::int64_t step) const {
    const std::int64_t place = reversed ? tokens - 1 - step : step;
    const std::int64_t rows = tokens / columns;
    return (place % rows * columns) + (place / rows);
  }

  /// The offset of that token from `start`.
  [[nodiscard]] constexpr std::int64_t offset(std::int64_t step) const { return token(step) * heads * head_size; }
};

/// The sequences [begin, end) that one call of a host kernel handles. Threads take disjoint ranges.
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

}  // namespace keel::kernels
