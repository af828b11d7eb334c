// WKV6 on a GPU. wkv6.h has the formulas, and kernels/gpu.h the calling convention.
#pragma once

#include "kernels/cuda/basics.h"
#include "kernels/wkv6/wkv6.h"

namespace keel::kernels::KEEL_GPU {

/// Token by token. Takes fp32, bf16 or fp16, N = 32 or 64, and any w. Saves nothing.
/// Numerics  fp32 state and sums. The second direction is added to the first one's results, which are thus rounded
///           twice.
WkvKernel wkv6_recurrent();

/// 16 tokens at a time, on tensor cores. Takes bf16, N = 32 or 64, and any w.
/// Saves     the state from the right at every 128th token, in bf16.
/// Numerics  bf16 products; fp32 state, sums and decays. Decays are only multiplied, and the gradient of w takes no
///           differences, so a strong decay costs no precision.
WkvKernel wkv6_chunked();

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

  explicit Wkv6Tensors(const WkvCall& call)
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
