#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "ops/accelerator.h"
#include "ops/gpu_launch.h"
#include "ops/scans/wkv_backend.h"

namespace keel::ops {
namespace {

/// A view may begin anywhere in its storage. A fresh tensor is aligned.
at::Tensor aligned(const at::Tensor& x) {
  return reinterpret_cast<std::uintptr_t>(x.const_data_ptr()) % kernels::kGpuAlignment == 0 ? x : x.clone();
}

Tensors each_aligned(at::TensorList tensors) {
  Tensors results(tensors.size());
  std::ranges::transform(tensors, results.begin(), aligned);
  return results;
}

at::Tensor bytes_beside(const at::Tensor& x, std::int64_t count) {
  return at::empty({count}, x.options().dtype(at::kByte));
}

/// What a forward pass and its backward pass share.
struct Launcher {
  /// Scratch may be freed while the kernel is queued: LibTorch reuses a block only for later work on the same stream.
  void launch(void (*pass)(const kernels::WkvCall&), kernels::WkvCall call, at::TensorList inputs,
              std::int64_t scratch_bytes) const {
    if (shape.count() == 0) return;
    const at::Tensor scratch = bytes_beside(inputs[0], scratch_bytes);
    call.shape = shape;
    call.plan = plan;
    std::ranges::transform(inputs, call.inputs.begin(), [](const at::Tensor& x) { return x.const_data_ptr(); });
    call.scratch = scratch.data_ptr();
    const auto on_stream = [&](void* stream) {
      call.stream = stream;
      pass(call);
    };
    const auto name = [&] { return fmt::format("wkv{}: the {} kernel", kernel->version, kernel->method); };
    launch_on(inputs[0].device(), on_stream, name, " In bf16, launch.kernels can name another kernel.");
  }

  Tensors operator()(at::TensorList saved, const at::Tensor& grad_y) const {
    const Tensors inputs = each_aligned(saved.slice(0, saved.size() - 1));
    const at::Tensor gradient = aligned(grad_y);
    const bool has_bonus = kernel->version == 6;
    Tensors grads = empty_like_each(inputs);
    if (has_bonus) grads.back() = inputs.back().new_empty({plan.segments * shape.batch, shape.heads, shape.head_size});

    kernels::WkvCall call{.saved = saved.back().data_ptr(), .grad_y = gradient.const_data_ptr()};
    std::ranges::transform(grads, call.grads.begin(), [](const at::Tensor& x) { return x.data_ptr(); });
    launch(kernel->backward, call, inputs, plan.backward_scratch_bytes);
    if (has_bonus) grads.back() = grads.back().sum(0);
    return grads;
  }

  const kernels::WkvKernel* kernel;
  kernels::Sequences shape;
  kernels::WkvPlan plan;
};

}  // namespace

WkvPass wkv_on_gpu(const kernels::WkvKernel& kernel, const kernels::Sequences& shape, at::TensorList inputs,
                   bool for_backward) {
  Launcher launcher{.kernel = &kernel, .shape = shape};
  if (shape.count() > 0) launcher.plan = kernel.plan(shape, gpu_of(inputs[0].device()).multiprocessors);
  WkvPass pass{.y = at::empty_like(inputs[0]), .saved = each_aligned(inputs), .backward = launcher};
  const at::Tensor states = bytes_beside(pass.y, for_backward ? launcher.plan.saved_bytes : 0);
  launcher.launch(kernel.forward, {.saved = for_backward ? states.data_ptr() : nullptr, .y = pass.y.data_ptr()},
                  pass.saved, launcher.plan.forward_scratch_bytes);
  pass.saved.push_back(states);
  return pass;
}

}  // namespace keel::ops
