// The fused operators: all that a layer does between its matrix products, one token's row of channels at a time.
// Reads     token tensors [rows, width] whose rows may lie apart, and fp32 parameters [width].
// Writes    the outputs; or the inputs' gradients, and partial sums of the parameters'. Nothing accumulates, and no
//           operand may overlap one that is written.
// Requires  a width that is a multiple of 16, or for a pointwise operator of 8 from 16 on. Heads of 32 or 64;
//           ShiftMixes also takes one head of the whole row, if that is a multiple of 32. For a shift, a head of
//           four rows or more puts the whole row in the first quarter, which is the shift of a plain sequence.
//           On a GPU, rows and parameters that begin at a multiple of 16 bytes, fewer than 2^31 rows, and blocks that
//           are possible (blocks.h).
// Numerics  fp32 between loads and stores. No atomics: the same call gives the same bits. A parameter's gradient is
//           summed over fixed groups of rows and then over the groups, so on the CPU the thread count changes no bit.
//
// The maths is written once, in the -inl.h files of this folder, over a `Pack` of floats. On the CPU (cpu.cpp) a Pack
// is 16 floats and one thread has a whole row. On a GPU (gpu.cu) a Pack is 16 bytes of a tensor, with a thread each.
// A new operator lists its operands in operands.h, has a `forward` and a `backward` in an -inl.h file, and gets its
// registers in blocks.h. Its reference implementation and its example belong in src/ops/fused.
#pragma once

#include <cstdint>

#include "kernels/fused/operands.h"
#include "kernels/sequence.h"

namespace keel::kernels::fused {

inline constexpr int kMostTokens = Wkv7Operands::kTokens;
inline constexpr int kMostParameters = DepthwiseConv::kParameters;

struct Rows {
  void* data = nullptr;
  /// In elements.
  std::int64_t stride = 0;
};

struct Call {
  /// The operator's place in `All`.
  int number = 0;
  bool is_backward = false;
  /// Of the tokens that are not wide.
  Element element = Element::kFloat32;

  std::int64_t rows = 0;
  int width = 0;
  int head_size = 0;
  /// Of each image, and of each line of its grid.
  int tokens = 1, columns = 1;
  /// The scan whose neighbours a shift fetches.
  bool by_column = false, reversed = false;
  float eps = 0;

  /// The set of tokens that take part. Backward gets the values of the saved ones alone.
  unsigned present = 0;
  Rows values[kMostTokens];
  Rows grads[kMostTokens];
  /// Null where an optional one is absent.
  const float* parameters[kMostParameters] = {};
  /// Drop path's factor for each image, or null.
  const float* scales = nullptr;

  /// The rows are dealt to this many groups, which work side by side.
  int groups = 0;
  /// Backward: the operator's number of parameters, or 0 if all are absent.
  int summed = 0;
  /// [groups, summed, width]: each group's share of their gradients.
  float* sums = nullptr;
  /// A cudaStream_t of the current device.
  void* stream = nullptr;
};

}  // namespace keel::kernels::fused

/// Takes kFloat32 or kBFloat16. Threads take disjoint ranges of groups, which changes no bit.
namespace keel::kernels::cpu {
void run_fused(const fused::Call& call, Range groups);
}

/// Only in a CUDA build. Also takes kFloat16. A group is a block. Throws std::runtime_error if the driver refuses.
namespace keel::kernels::on_card {
void run_fused(const fused::Call& call);
}
