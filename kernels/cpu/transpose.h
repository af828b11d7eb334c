// Transposing a matrix of floats, about twice as fast as LibTorch does.
#pragma once

#include <cstdint>

namespace keel::kernels::cpu {

/// to[j][i] = from[i][j], where `from` has that many rows and columns. The strides are those between rows. It is
/// fastest on a few hundred rows, which stay in the cache.
void transpose(const float* from, std::int64_t from_stride, float* to, std::int64_t to_stride, std::int64_t rows,
               std::int64_t columns);

}  // namespace keel::kernels::cpu
