// WKV6 on a GPU. wkv6.h has the formulas, and kernels/gpu.h the calling convention.
//
// Costs are per token and head, in bf16 at 196 tokens, for N = 32 (and 64). Bytes are all that a pass reads and writes
// in global memory, by the emulator's count; the operands alone are 28 N. No cost has been timed on a card.
#pragma once

#include "kernels/cuda/basics.h"
#include "kernels/wkv6/wkv6.h"

namespace keel::kernels::KEEL_GPU {

/// Token by token. Takes fp32, bf16 or fp16, N = 32 or 64, and any w. Saves nothing.
/// Numerics  fp32 state and sums. The second direction is added to the first one's results, which are thus rounded
///           twice.
/// Cost      705 (1,409) bytes forward and 4,161 (10,495) backward; 11 N^2 and 35 N^2 operations in fp32.
ScanKernel wkv6_recurrent();

/// 16 tokens at a time, on tensor cores. Takes bf16, N = 32 or 64, and any w.
/// Saves     the state from the right at every 128th token, in bf16.
/// Numerics  bf16 products; fp32 state, sums and decays. Decays are only multiplied, and the gradient of w takes no
///           differences, so a strong decay costs no precision.
/// Cost      408 (858) bytes forward and 675 (1,413) backward; 15,000 (49,000) and 67,100 (192,400) operations on
///           tensor cores, so memory is the limit. All but the first 128 tokens are read twice, so at 3,136 tokens the
///           bytes are 1.50 (1.59) times the operands.
ScanKernel wkv6_chunked();

template <class T>
struct Wkv6Tensors {
  template <class Token, class Bonus>
  struct Operands {
    explicit Operands(const auto& x)
        : r(static_cast<Token*>(x[0])),
          k(static_cast<Token*>(x[1])),
          v(static_cast<Token*>(x[2])),
          w(static_cast<Token*>(x[3])),
          u(static_cast<Bonus*>(x[4])) {}

    Token *r, *k, *v, *w;
    Bonus* u;
  };

  explicit Wkv6Tensors(const ScanCall& call)
      : scan(call.shape),
        in(call.inputs),
        y(static_cast<T*>(call.y)),
        grad_y(static_cast<const T*>(call.grad_y)),
        grad(call.grads) {}

  Scan scan;
  Operands<const T, const float> in;
  T* y;
  const T* grad_y;
  Operands<T, float> grad;
};

}  // namespace keel::kernels::KEEL_GPU
