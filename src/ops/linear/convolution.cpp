#include "ops/linear/convolution.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>

#include "ops/gradient.h"
#include "ops/linear/matrix_product.h"
#include "ops/recompute.h"

namespace keel::ops {
namespace {

/// A view [B, rows', columns', size, size, in] of a map that has its padding.
at::Tensor windows_in(const at::Tensor& padded, Window window) {
  return padded.unfold(1, window.size, window.stride).unfold(2, window.size, window.stride).movedim(3, 5);
}

/// A row for each window, in that type.
at::Tensor window_rows(const at::Tensor& x, Window window, c10::ScalarType type) {
  const std::int64_t pad = window.padding;
  const at::Tensor dense = x.to(type).contiguous();
  const at::Tensor windows =
      windows_in(pad > 0 ? at::constant_pad_nd(dense, {0, 0, pad, pad, pad, pad}) : dense, window);
  return windows.contiguous().flatten(3).flatten(0, 2);
}

/// The transpose of `window_rows`. Each place of the window is added in turn, so no two sums meet in one call.
at::Tensor sum_of_windows(const at::Tensor& rows, const at::Tensor& x, Window window) {
  const std::int64_t pad = window.padding;
  const at::Tensor padded =
      at::zeros({x.size(0), x.size(1) + (2 * pad), x.size(2) + (2 * pad), x.size(3)}, x.options());
  const at::Tensor to = windows_in(padded, window), from = rows.reshape(to.sizes());
  for (std::int64_t i = 0; i < window.size; ++i) {
    for (std::int64_t j = 0; j < window.size; ++j) to.select(3, i).select(3, j).add_(from.select(3, i).select(3, j));
  }
  return padded.narrow(1, pad, x.size(1)).narrow(2, pad, x.size(2));
}

/// [out, size * size * in], in the order of a window's row.
at::Tensor weight_rows(const at::Tensor& weight, c10::ScalarType type) {
  return weight.movedim(1, 3).to(type, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous).flatten(1);
}

}  // namespace

at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, Window window) {
  const c10::ScalarType type = product_type(x);
  const auto backward = [window, type, wants_x = x.requires_grad(), wants_weight = weight.requires_grad()](
                            const Tensors& saved, const Tensors& grad_y) {
    const at::Tensor &map = saved[0], &kernel = saved[1], &grad = grad_y.front();
    Tensors grads(3);
    if (wants_weight) {
      const at::Tensor joined = product_over_rows(grad, window_rows(map, window, type));
      grads[1] = kernel.new_empty(kernel.sizes());
      grads[1].movedim(1, 3).copy_(joined.unflatten(1, {window.size, window.size, -1}));
    }
    grads[2] = sum_over_rows(grad).type_as(kernel);
    if (wants_x) grads[0] = sum_of_windows(matrix_product(grad, weight_rows(kernel, type)), map, window);
    return grads;
  };
  const auto composed = [window, type](const Tensors& in) {
    return Tensors{window_rows(in[0], window, type).mm(weight_rows(in[1], type).t()).add(in[2].to(type))};
  };
  const Tensors y = with_gradient({x, weight, bias}, [&]() -> Pass {
    const auto compute = [&] {
      return Tensors{matrix_product(window_rows(x, window, type), weight_rows(weight, type).t(), bias.to(type))};
    };
    return {.outputs = costly(compute), .saved = {x, weight}, .backward = backward, .composed = composed};
  });
  return y.front().unflatten(0, {x.size(0), window.places(x.size(1)), window.places(x.size(2))});
}

}  // namespace keel::ops
