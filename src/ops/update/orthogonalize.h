// Muon's orthogonalisation of matrices, on any device. kernels/update/newton_schulz.h has its maths.
// A tensor counts as the matrix [first dimension, product of the rest].
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ops/tensors.h"

namespace keel::ops {

struct MatrixSides {
  explicit MatrixSides(const at::Tensor& x);

  std::int64_t shorter, longer;
};

/// The most values in a batch of several matrices, which bounds the memory that it needs.
inline constexpr std::int64_t kMostValuesInBatch = std::int64_t{1} << 23;

/// The places of the matrices that their device multiplies together: on a GPU those of nearly one shape, or of its
/// transpose; on the CPU each alone. cuBLAS chooses its order of summation by the size of a batch, so whoever divides
/// the work, and wants the same bits, gives out whole batches.
std::vector<std::vector<std::size_t>> matrix_batches(const Tensors& matrices);

/// Replaces each fp32 matrix of these batches by the result of the iteration, which is held in `type`: bf16 or fp32.
/// It never waits for the device.
void orthogonalize(const std::vector<Tensors>& batches, c10::ScalarType type = at::kBFloat16);

}  // namespace keel::ops
