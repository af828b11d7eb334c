// WKV7 on a GPU. wkv7.h has the formulas, and kernels/gpu.h the calling convention.
//
// Costs are per token and head, in bf16 at 196 tokens, for N = 32 (and 64). Bytes are all that a pass reads and writes
// in global memory, by the emulator's count; the operands alone are 40 N. No cost has been timed on a card.
#pragma once

#include "kernels/cuda/basics.h"
#include "kernels/wkv7/wkv7.h"

namespace keel::kernels::KEEL_GPU {

/// Token by token. Takes fp32, bf16 or fp16, and N = 32 or 64.
/// Saves     z, in fp32.
/// Requires  w <= -0.5 for the gradient of w, which comes from differences. Nothing is divided by a decay.
/// Numerics  fp32 state and sums.
/// Cost      576 (1,152) bytes forward and 2,853 (6,290) backward; 9 N^2 and 27 N^2 operations in fp32.
ScanKernel wkv7_recurrent();

/// 16 tokens at a time, on tensor cores. Takes bf16, and N = 32 or 64.
/// Saves     the state before each chunk, in 16 bits for each entry (saved_tile.h).
/// Requires  w <= -0.5: keys are divided by the decay within their chunk, and this keeps that above 6e-5.
/// Numerics  bf16 products, of a high and a low part where their terms cancel; fp32 state, sums and decays.
/// Cost      584 (1,439) bytes forward and 968 (2,207) backward; 36,900 (104,300) and 83,700 (267,300) operations on
///           tensor cores, so memory is the limit.
ScanKernel wkv7_chunked();

template <class T>
struct Wkv7Tensors {
  explicit Wkv7Tensors(const ScanCall& call)
      : scan(call.shape),
        in(cast<const T*>(call.inputs)),
        y(static_cast<T*>(call.y)),
        grad_y(static_cast<const T*>(call.grad_y)),
        grad(cast<T*>(call.grads)) {}

  template <class P>
  static Wkv7Operands<P> cast(const auto& x) {
    return {static_cast<P>(x[0]), static_cast<P>(x[1]), static_cast<P>(x[2]),
            static_cast<P>(x[3]), static_cast<P>(x[4]), static_cast<P>(x[5])};
  }

  Scan scan;
  Wkv7Operands<const T*> in;
  T* y;
  const T* grad_y;
  Wkv7Operands<T*> grad;
};

}  // namespace keel::kernels::KEEL_GPU
