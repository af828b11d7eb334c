// The WKV operators, differentiable in every tensor. kernels/wkv6/wkv6.h and kernels/wkv7/wkv7.h have the formulas.
//
// Token tensors are [B, T, H, N], of one type and on one device. float32, bfloat16 and on a GPU float16 take the
// fast kernels, for N = 32 or 64; float64 on the CPU takes the plain reference, for any N. Results have the inputs'
// shape, type and token order, whatever the scan order. Column scans need `grid`. On a GPU the work is queued on
// LibTorch's current stream. Throws keel::Error for tensors that do not fit.
#pragma once

#include <ATen/core/Tensor.h>

#include "keel/grid.h"

namespace keel {

/// Bidirectional WKV6, with decay exp(-exp(w)) for any w, and the bonus `u` of shape [H, N].
at::Tensor wkv6(const at::Tensor& r, const at::Tensor& k, const at::Tensor& v, const at::Tensor& w, const at::Tensor& u,
                ScanOrder order = ScanOrder::kRows, Grid grid = {});

/// Causal WKV7, with decay exp(-exp(w)). Requires w <= -0.5.
at::Tensor wkv7(const at::Tensor& r, const at::Tensor& w, const at::Tensor& k, const at::Tensor& v, const at::Tensor& a,
                const at::Tensor& b, ScanOrder order = ScanOrder::kRows, Grid grid = {});

}  // namespace keel
