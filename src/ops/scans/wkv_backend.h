// The seam between the WKV operators and the kernels of each kind of device. Private to ops.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/gpu.h"
#include "ops/scans/wkv_choice.h"
#include "ops/tensors.h"

namespace keel::ops {

/// A forward pass that has been made. Its inputs were checked and contiguous, in the order of keel/wkv.h, with `u` in
/// fp32 (fp64 for the reference).
struct WkvPass {
  at::Tensor y;
  /// The inputs, then whatever else backward needs.
  Tensors saved;
  /// The gradient of each input. It holds no tensor, so that autograd decides how long they live.
  std::function<Tensors(at::TensorList saved, const at::Tensor& grad_y)> backward;
};

WkvPass wkv_on_cpu(int version, const kernels::Sequences& shape, at::TensorList inputs);

WkvPass wkv_on_gpu(const kernels::WkvKernel& kernel, const kernels::Sequences& shape, at::TensorList inputs,
                   bool for_backward);

/// For inputs on a GPU. It waits for the device.
WkvPass wkv_through_cpu(int version, kernels::Sequences shape, at::TensorList inputs);

/// The kernel of that method, or for an empty one the kernel in use. Throws Error if the card runs no such kernel.
const kernels::WkvKernel& find_kernel(const GpuWkv& wanted);

/// Requires a floating-point type.
kernels::Element element_of(c10::ScalarType type);

inline Tensors empty_like_each(at::TensorList tensors) {
  Tensors empty;
  for (const at::Tensor& tensor : tensors) empty.push_back(at::empty_like(tensor));
  return empty;
}

inline kernels::Sequences sequences_of(const at::Tensor& r, std::int64_t columns = 1, bool reversed = false) {
  return {.batch = r.size(0),
          .tokens = r.size(1),
          .heads = r.size(2),
          .head_size = r.size(3),
          .element = element_of(r.scalar_type()),
          .columns = columns,
          .reversed = reversed};
}

}  // namespace keel::ops
