// A matrix product that skips the zeros of its first operand, as those after a ReLU.
// Reads     a [rows, inner] and b [inner, columns] in fp32, each with either dense rows or dense columns.
// Writes    c = a b, dense [rows, columns]. Nothing accumulates. Backward instead reads the gradient of c from `c`,
//           and writes that of a, dense [rows, inner].
// Requires  inner >= 1, and a number of columns that `takes_columns` accepts.
// Numerics  Each result is summed in the order of the inner index, so threads change no bit. An infinity or a NaN in b
//           has no effect where it would meet a zero.
// Cost      One load for each multiply-add that is not skipped. At half zeros that beats a dense product.
#pragma once

#include <cstdint>

#include "kernels/sequence.h"

namespace keel::kernels::sparse {

struct Matrix {
  const float* data = nullptr;
  /// From one row to the next, and from one column to the next. One of them is 1.
  std::int64_t row_stride = 0, column_stride = 0;
};

struct Product {
  Matrix a, b;
  float* c = nullptr;
  std::int64_t inner = 0, columns = 0;
  /// relu(a)^2 takes the place of a.
  bool squares_relu = false;
  /// Set only for the backward pass of such a product.
  float* grad_a = nullptr;
};

constexpr bool takes_columns(std::int64_t columns) { return columns % 96 == 0 || columns % 64 == 0; }

}  // namespace keel::kernels::sparse

/// Threads take disjoint ranges of rows.
namespace keel::kernels::cpu {
void sparse_product(const sparse::Product& product, Range rows);
}
