// The WKV operators, differentiable in every tensor. kernels/wkvX/wkvX.h has the formulas of version X.
//
// Token tensors are of one type and on one device. float32, bfloat16 and on a GPU float16 take the fast kernels;
// float64 on the CPU takes the plain reference. Those of WKV6 and WKV7 are [B, T, H, N], and their fast kernels need
// N = 32 or 64. Results have the inputs' shape, type and token order, whatever the scan order. Column scans need
// `grid`. On a GPU the work is queued on LibTorch's current stream. Throws keel::Error for tensors that do not fit.
#pragma once

#include <ATen/core/Tensor.h>

#include "keel/grid.h"

namespace keel {

/// Bidirectional WKV4, for `k` and `v` of shape [B, T, C], with any C. The decay `w` and the bonus `u` are [C] and may
/// have either sign. They are used as they are: Vision-RWKV divides its parameters by T first.
at::Tensor wkv4(const at::Tensor& w, const at::Tensor& u, const at::Tensor& k, const at::Tensor& v);

/// Bidirectional WKV6, with decay exp(-exp(w)) for any w, and the bonus `u` of shape [H, N].
at::Tensor wkv6(const at::Tensor& r, const at::Tensor& k, const at::Tensor& v, const at::Tensor& w, const at::Tensor& u,
                ScanOrder order = ScanOrder::kRows, Grid grid = {});

/// Causal WKV7, with decay exp(-exp(w)). Requires w <= -0.5.
at::Tensor wkv7(const at::Tensor& r, const at::Tensor& w, const at::Tensor& k, const at::Tensor& v, const at::Tensor& a,
                const at::Tensor& b, ScanOrder order = ScanOrder::kRows, Grid grid = {});

}  // namespace keel
