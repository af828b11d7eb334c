#include "ops/linear/products.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/record_function.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <functional>
#include <span>

#include "ops/copies.h"
#include "ops/fused/layer_ops.h"
#include "ops/gradient.h"
#include "ops/linear/sparse_product.h"
#include "ops/linear/weight_casts.h"
#include "ops/recompute.h"

namespace keel::ops {
namespace {

/// What the gradient of a weight must be like, for autograd to keep it without a copy.
struct Form {
  explicit Form(const at::Tensor& weight)
      : sizes(weight.sizes()),
        strides(weight.strides()),
        type(weight.scalar_type()),
        is_wanted(weight.requires_grad()) {
    if (weight.dim() != 2 || !weight.is_non_overlapping_and_dense()) strides = c10::contiguous_strides(sizes);
  }

  /// `grad` is a matrix of the weight's rows, with that padding. The result may hold nothing until `copies` are made.
  [[nodiscard]] at::Tensor fit(const at::Tensor& grad, const LateCopies& copies, RowPadding padding = {}) const {
    if (padding.zeros == 0 && grad.scalar_type() == type) {
      if (at::Tensor same = grad.view(sizes); same.strides() == at::IntArrayRef(strides)) return same;
    }
    at::Tensor result = at::empty_strided(sizes, strides, grad.options().dtype(type));
    for (const RowPadding::Block& block : padding.blocks_of(grad, as_rows(result))) {
      copies.add({.from = block.padded, .to = block.plain});
    }
    return result;
  }

  at::DimVector sizes, strides;
  c10::ScalarType type;
  bool is_wanted;
};

/// Sets the gradients of weights that were joined along their first dimension. Only a single weight may be padded.
void split_gradient(const at::Tensor& joined, const std::vector<Form>& forms, RowPadding padding,
                    const LateCopies& copies, std::span<at::Tensor> grads) {
  std::int64_t start = 0;
  for (std::size_t i = 0; i < forms.size(); start += forms[i++].sizes.front()) {
    const at::Tensor own = forms.size() == 1 ? joined : joined.narrow(0, start, forms[i].sizes.front());
    if (forms[i].is_wanted) grads[i] = forms[i].fit(own, copies, padding);
  }
}

/// `rows` with the leading sizes of `like`.
at::Tensor shaped_like(const at::Tensor& rows, const at::Tensor& like) {
  at::DimVector sizes(like.sizes());
  sizes.back() = rows.size(-1);
  return rows.reshape(sizes);
}

/// The inputs are x, the bias and the weights.
Tensors composed_linear(RowPadding padding, const Tensors& in) {
  const at::Tensor y = in[0].mm(padding.add_to(at::cat(at::TensorList(in).slice(2))).type_as(in[0]).t());
  return {in[1].defined() ? y.add(in[1].type_as(y)) : y};
}

/// The inputs are x and the matrices.
Tensors composed_stack(RowPadding padding, const Tensors& in) {
  const at::Tensor& x = in[0];
  return {x.bmm(padding.add_to(at::cat(at::TensorList(in).slice(1))).type_as(x).view({x.size(0), x.size(2), -1}))};
}

bool skips_zeros(const at::Tensor& x, std::int64_t columns) {
  return x.numel() > 0 && suits_sparse_product(x.device(), product_type(x), columns);
}

at::Tensor linear_of_joined(const at::Tensor& input, const Tensors& weights, const at::Tensor& bias,
                            RowPadding padding = {}, bool has_sparse_grad = false) {
  const at::Tensor x = as_rows(input.to(product_type(input)));
  const LateCopies copies;
  const auto backward = [forms = std::vector<Form>(weights.begin(), weights.end()), padding, has_sparse_grad, copies,
                         wants_x = x.requires_grad(),
                         bias_form = bias.defined() ? std::optional(Form(bias)) : std::nullopt](const Tensors& saved,
                                                                                                const Tensors& grad_y) {
    const at::Tensor &rows = saved[0], &weight = saved[1], &grad = grad_y.front();
    Tensors grads(2 + forms.size());
    if (bias_form && bias_form->is_wanted) grads[1] = bias_form->fit(as_rows(sum_over_rows(grad)), copies);
    if (std::ranges::any_of(forms, &Form::is_wanted)) {
      const bool is_transposed = forms.size() == 1 && forms.front().strides.back() != 1;
      const auto dense = [&] {
        return is_transposed ? product_over_rows(rows, grad).t() : product_over_rows(grad, rows);
      };
      const at::Tensor joined = has_sparse_grad ? sparse_product(grad.t(), rows) : dense();
      split_gradient(joined, forms, padding, copies, std::span(grads).subspan(2));
    }
    if (wants_x) grads[0] = has_sparse_grad ? sparse_product(grad, weight) : matrix_product(grad, weight);
    return grads;
  };
  const Tensors y = with_gradient({x}, concatenate({bias}, weights), copies, [&]() -> Pass {
    const at::Tensor weight = cast_weights(weights, x.scalar_type(), padding);
    const auto compute = [&] {
      return Tensors{matrix_product(x, weight.t(), bias.defined() ? cast_weights({bias}, x.scalar_type()) : bias)};
    };
    return {.outputs = costly(compute),
            .saved = {x, weight},
            .backward = backward,
            .composed = std::bind_front(composed_linear, padding)};
  });
  return shaped_like(y.front(), input);
}

}  // namespace

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  return linear_of_joined(x, {weight}, bias);
}

at::Tensor linear_before_relu(const at::Tensor& x, const at::Tensor& weight) {
  return linear_of_joined(x, {weight}, {}, {}, skips_zeros(x, weight.size(1)));
}

at::Tensor squared_relu_linear(const at::Tensor& x, const at::Tensor& weight) {
  if (!skips_zeros(x, weight.size(0)) || weight.scalar_type() != at::kFloat) {
    return linear_of_joined(squared_relu(x, {}), {weight}, {});
  }
  const at::Tensor flat = as_rows(x);
  const LateCopies copies;
  const auto backward = [form = Form(weight), copies](const Tensors& saved, const Tensors& grad_y) {
    const at::Tensor &rows = saved[0], &matrix = saved[1], &grad = grad_y.front();
    return Tensors{squared_relu_product_backward(rows, matrix.t(), grad),
                   form.is_wanted ? form.fit(squared_relu_product(rows.t(), grad).t(), copies) : at::Tensor()};
  };
  const auto composed = [](const Tensors& in) { return Tensors{in[0].relu().square().mm(in[1].t())}; };
  const Tensors y = with_gradient({flat}, {weight}, copies, [&]() -> Pass {
    const at::Tensor matrix = cast_weights({weight}, at::kFloat);
    return {.outputs = costly([&] { return Tensors{squared_relu_product(flat, matrix.t())}; }),
            .saved = {flat, matrix},
            .backward = backward,
            .composed = composed};
  });
  return shaped_like(y.front(), x);
}

Tensors joined_linear(const at::Tensor& x, const Tensors& weights) {
  at::DimVector sizes;
  for (const at::Tensor& weight : weights) sizes.push_back(weight.size(0));
  const at::Tensor joined = linear_of_joined(x, weights, {});
  return weights.size() == 1 ? Tensors{joined} : joined.split_with_sizes(sizes, -1);
}

at::Tensor linear_in_blocks(const at::Tensor& x, const at::Tensor& weight, std::int64_t blocks) {
  constexpr std::size_t kBytesForCublas = 16;
  const auto multiple = static_cast<std::int64_t>(x.is_cpu() ? 1 : kBytesForCublas / c10::elementSize(product_type(x)));
  const std::int64_t rank = weight.size(0) / blocks;
  return linear_of_joined(x, {weight}, {}, {.blocks = blocks, .zeros = (multiple - (rank % multiple)) % multiple});
}

at::Tensor stacked_matmul(const at::Tensor& x, const Tensors& matrices) {
  const at::Tensor flat = x.to(product_type(x)).flatten(1, -2);
  const RowPadding padding{.blocks = x.size(0), .zeros = x.size(-1) - matrices.front().size(-2)};
  TORCH_CHECK(padding.zeros == 0 || (padding.zeros > 0 && matrices.size() == 1), "the ranks of a stack do not fit");
  const LateCopies copies;
  const auto backward = [forms = std::vector<Form>(matrices.begin(), matrices.end()), padding, copies](
                            const Tensors& saved, const Tensors& grad_y) {
    const at::Tensor &rows = saved[0], &stack = saved[1], &grad = grad_y.front();
    Tensors grads(1 + forms.size());
    if (std::ranges::any_of(forms, &Form::is_wanted)) {
      split_gradient(as_rows(product_over_rows(rows, grad)), forms, padding, copies, std::span(grads).subspan(1));
    }
    grads[0] = matrix_product(grad, stack.mT());
    return grads;
  };
  const Tensors y = with_gradient({flat}, matrices, copies, [&]() -> Pass {
    const at::Tensor stack = cast_weights(matrices, flat.scalar_type(), padding).view({flat.size(0), flat.size(2), -1});
    return {.outputs = {matrix_product(flat, stack)},
            .saved = {flat, stack},
            .backward = backward,
            .composed = std::bind_front(composed_stack, padding)};
  });
  return shaped_like(y.front(), x);
}

at::Tensor paired_matmul(const at::Tensor& a, const at::Tensor& b) {
  const auto backward = [](const Tensors& saved, const Tensors& grad_y) {
    RECORD_USER_SCOPE("attention");  // a profile cannot trace this pass back to the forward one
    const at::Tensor &left = saved[0], &right = saved[1], &grad = grad_y.front();
    return Tensors{matrix_product(grad, right.mT()),  // the other is laid out as `right` is
                   right.stride(2) == 1 ? matrix_product(left.mT(), grad) : matrix_product(grad.mT(), left).mT()};
  };
  const auto composed = [](const Tensors& in) { return Tensors{in[0].bmm(in[1])}; };
  const Tensors y = with_gradient({a, b}, [&]() -> Pass {
    return {.outputs = {matrix_product(a, b)}, .saved = {a, b}, .backward = backward, .composed = composed};
  });
  return y.front();
}

}  // namespace keel::ops
