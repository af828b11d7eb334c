#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include "kernels/cpu/targets.h"
#include "kernels/wkv6/wkv6.h"
#include "kernels/wkv7/wkv7.h"
#include "ops/scans/wkv_backend.h"

namespace keel::ops {
namespace {

namespace cpu = kernels::cpu;
namespace reference = kernels::reference;

template <class Operands>
Operands six(at::TensorList x) {
  return {x[0].data_ptr(), x[1].data_ptr(), x[2].data_ptr(), x[3].data_ptr(), x[4].data_ptr(), x[5].data_ptr()};
}

template <class Operands>
Operands five(at::TensorList x) {
  return {x[0].data_ptr(), x[1].data_ptr(), x[2].data_ptr(), x[3].data_ptr(), x[4].data_ptr()};
}

/// Shares the sequences among LibTorch's threads.
void run(const auto& kernel, const kernels::Sequences& shape, const auto&... arguments) {
  at::parallel_for(0, shape.count(), 1, [&](std::int64_t begin, std::int64_t end) {
    kernel(shape, kernels::Range{.begin = begin, .end = end}, arguments...);
  });
}

bool takes_reference(const kernels::Sequences& shape) { return shape.element == kernels::Element::kFloat64; }

Tensors forward6(const kernels::Sequences& shape, at::TensorList inputs) {
  const at::Tensor y = at::empty_like(inputs[0]);
  run(takes_reference(shape) ? reference::wkv6_forward : cpu::wkv6_forward, shape, five<kernels::Wkv6Inputs>(inputs),
      y.data_ptr());
  return {y};
}

Tensors backward6(const kernels::Sequences& shape, at::TensorList saved, const at::Tensor& grad_y) {
  Tensors grads = empty_like_each(saved.slice(0, 4));
  grads.push_back(at::empty({shape.batch, shape.heads, shape.head_size}, saved[4].options()));
  run(takes_reference(shape) ? reference::wkv6_backward : cpu::wkv6_backward, shape, five<kernels::Wkv6Inputs>(saved),
      grad_y.data_ptr(), five<kernels::Wkv6Gradients>(grads));
  grads.back() = grads.back().sum(0);
  return grads;
}

Tensors forward7(const kernels::Sequences& shape, at::TensorList inputs) {
  const auto in = six<kernels::Wkv7Inputs>(inputs);
  const at::Tensor y = at::empty_like(inputs[0]);
  if (takes_reference(shape)) {
    run(reference::wkv7_forward, shape, in, y.data_ptr());
    return {y};
  }
  const at::Tensor z = at::empty({shape.count(), shape.tokens, shape.head_size}, at::kFloat);
  run(cpu::wkv7_forward, shape, in, y.data_ptr(), z.data_ptr<float>());
  return {y, z};
}

Tensors backward7(const kernels::Sequences& shape, at::TensorList saved, const at::Tensor& grad_y) {
  const auto in = six<kernels::Wkv7Inputs>(saved);
  Tensors grads = empty_like_each(saved.slice(0, 6));
  const auto grad = six<kernels::Wkv7Gradients>(grads);
  if (takes_reference(shape)) {
    run(reference::wkv7_backward, shape, in, grad_y.data_ptr(), grad);
  } else {
    run(cpu::wkv7_backward, shape, in, saved.back().const_data_ptr<float>(), grad_y.data_ptr(), grad);
  }
  return grads;
}

}  // namespace

WkvPass wkv_on_cpu(int version, const kernels::Sequences& shape, at::TensorList inputs) {
  const Tensors results = version == 7 ? forward7(shape, inputs) : forward6(shape, inputs);
  Tensors saved = inputs.vec();
  saved.insert(saved.end(), results.begin() + 1, results.end());
  return {.y = results[0], .saved = saved, .backward = std::bind_front(version == 7 ? backward7 : backward6, shape)};
}

std::string cpu_wkv_name() { return "Highway " + cpu::available_targets().front().name; }

}  // namespace keel::ops
