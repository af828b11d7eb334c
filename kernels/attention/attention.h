// Attention on the CPU, for sequences so short that a head's weights stay in the second-level cache. Per head:
//   P = softmax(q k^T / sqrt(N)),    y = P v
// Reads     q [queries, N], and k and v [keys, N], in fp32 or bf16, with dense channels.
//           Backward also reads y's gradient.
// Writes    y, or the three gradients. Nothing accumulates.
// Saves     P, as [heads of all images, queries, padded(keys)] in the same type. A null pointer skips it.
// Requires  queries >= 1, keys >= 1, and an N that is a multiple of 16. Every row starts at a multiple of 4 bytes.
// Numerics  Sums and the softmax are in fp32, and the operands of products in the tensors' type.
//           A head's bits do not depend on the range that it is in.
// Cost      4 N operations forward and 8 N backward for each query and key. Backward has one head's P as scratch.
#pragma once

#include <cstdint>

#include "kernels/sequence.h"

namespace keel::kernels::attention {

inline constexpr std::int64_t kMultiple = 16;

constexpr std::int64_t padded(std::int64_t keys) { return (keys + kMultiple - 1) / kMultiple * kMultiple; }

/// A tensor [B, H, T, N].
struct Heads {
  void* data = nullptr;
  std::int64_t image_stride = 0, head_stride = 0, token_stride = 0;
};

struct Operands {
  Heads q, k, v, y;
};

struct Call {
  std::int64_t heads = 0, queries = 0, keys = 0, head_size = 0;
  /// Backward does not read the value of y.
  Operands values, grads;
  void* weights = nullptr;
  Element element = Element::kFloat32;
};

}  // namespace keel::kernels::attention

/// Threads take disjoint ranges of the B H heads.
namespace keel::kernels::cpu {
void attention_forward(const attention::Call& call, Range heads);
void attention_backward(const attention::Call& call, Range heads);
}  // namespace keel::kernels::cpu
