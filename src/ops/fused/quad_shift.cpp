#include "ops/fused/quad_shift.h"

#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/custom_function.h>

namespace keel::ops {
namespace {

using torch::autograd::AutogradContext;

/// x: [B, rows, columns, groups, 4, group / 4]. Quarters 0 and 1 move along `first_axis`, 2 and 3 along the other.
/// The even quarters come from the lower index, or with `reversed` from the higher.
at::Tensor shift(const at::Tensor& x, std::int64_t first_axis, bool reversed) {
  at::Tensor out = at::zeros_like(x, at::MemoryFormat::Contiguous);
  for (std::int64_t quarter = 0; quarter < 4; ++quarter) {
    const std::int64_t axis = quarter < 2 ? first_axis : 3 - first_axis;
    const std::int64_t to = (quarter % 2 == 0) != reversed ? 1 : 0;
    const std::int64_t length = x.size(axis) - 1;
    out.select(4, quarter).narrow(axis, to, length).copy_(x.select(4, quarter).narrow(axis, 1 - to, length));
  }
  return out;
}

/// The transpose of a shift is the opposite shift, so nothing is saved.
struct QuadShift : torch::autograd::Function<QuadShift> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, std::int64_t first_axis, bool reversed) {
    context->saved_data["first_axis"] = first_axis;
    context->saved_data["reversed"] = reversed;
    return shift(x, first_axis, reversed);
  }

  static std::vector<at::Tensor> backward(AutogradContext* context, const std::vector<at::Tensor>& grad) {
    auto& data = context->saved_data;
    return {shift(grad[0], data["first_axis"].toInt(), !data["reversed"].toBool()), {}, {}};
  }
};

}  // namespace

at::Tensor quad_shift(const at::Tensor& x, Grid grid, std::int64_t group, ScanOrder order) {
  const at::Tensor quarters = x.reshape({x.size(0), grid.rows, grid.columns, x.size(2) / group, 4, group / 4});
  return QuadShift::apply(quarters, is_by_column(order) ? 1 : 2, is_reversed(order)).view(x.sizes());
}

}  // namespace keel::ops
