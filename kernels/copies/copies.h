// Many small copies in one launch, each of which may also cast, transpose or sum its matrix. They join and cast the
// weights of a model, and give the gradients of its parameters their type and layout.
// Reads     each `from` [rows, columns], which has dense rows or dense columns.
// Writes    each `to`, with dense rows. Nothing accumulates, and no `to` may overlap another operand of the call.
// Requires  1 to kMostCopies matrices, none of them empty. Only dense rows are summed, and into fp32. A GPU sums
//           only fp32.
// Numerics  A cast rounds to the nearest value. A sum is taken in fp32 and in a fixed order, with no atomics.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/sequence.h"

namespace keel::kernels {

/// As many as fit the 4 KB of a GPU kernel's arguments.
inline constexpr int kMostCopies = 64;

struct MatrixCopy {
  /// Null for zeros.
  const void* from = nullptr;
  void* to = nullptr;
  int rows = 0, columns = 0;
  /// In elements, from one row to the next; for a `from` that is transposed, from one column to the next.
  int from_stride = 0, to_stride = 0;
  Element from_element = Element::kFloat32, to_element = Element::kFloat32;
  bool is_transposed = false;
  /// `to` is a single row, the sum of all rows.
  bool sums_rows = false;
};

/// Takes kFloat32 and kBFloat16. Threads take disjoint lists.
namespace cpu {
void copy_matrices(std::span<const MatrixCopy> copies);
}

/// Only in a CUDA build. Also takes kFloat16. Throws std::runtime_error if the driver refuses.
namespace on_card {
void copy_matrices(std::span<const MatrixCopy> copies, void* stream);
}

}  // namespace keel::kernels
