#include "ops/scans/scan.h"

#include <ATen/ops/empty.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>

#include "kernels/gpu.h"
#include "ops/accelerator.h"
#include "ops/registry.h"

namespace keel::ops {
namespace {

/// A view may begin anywhere in its storage. A fresh tensor is aligned.
at::Tensor aligned(const at::Tensor& x) {
  return reinterpret_cast<std::uintptr_t>(x.const_data_ptr()) % kernels::kGpuAlignment == 0 ? x : x.clone();
}

at::Tensor bytes_beside(const at::Tensor& x, std::int64_t count) {
  return at::empty({count}, x.options().dtype(at::kByte));
}

/// A kernel of the accelerator's table, which is looked up only when it is needed, since that loads the driver.
struct GpuScan {
  [[nodiscard]] const kernels::ScanKernel& kernel() const {
    for (const kernels::ScanKernel& each : accelerator().scan_kernels()) {
      if (each.op == op && each.method == method) return each;
    }
    throw std::logic_error(fmt::format("{} has no {} kernel in kernels/", op, method));
  }

  [[nodiscard]] bool supports(c10::Device device, c10::ScalarType type) const {
    const int code = accelerator().platform.code_for(gpu_of(device));  // never newer than the card
    return ops::supports({}, device, type) && kernel().oldest_architecture <= code &&
           std::ranges::count(kernel().elements, element_of(type)) > 0;
  }

  /// The plan follows from the shape and the GPU, so both passes get the same.
  [[nodiscard]] kernels::ScanCall plan(c10::Device device, c10::ScalarType type, const OperatorCall& call,
                                       const Tensors& inputs = {}) const {
    const kernels::Sequences shape = shape_of != nullptr ? shape_of(inputs, call, type) : sequences_of(call, type);
    if (shape.count() == 0) return {.shape = shape};
    return {.shape = shape, .plan = kernel().plan(shape, gpu_of(device).multiprocessors)};
  }

  /// Scratch may be freed while the kernel is queued: LibTorch reuses a block only for later work on the same stream.
  void launch(void (*pass)(const kernels::ScanCall&), kernels::ScanCall call, const Tensors& inputs,
              std::int64_t scratch_bytes) const {
    if (call.shape.count() == 0) return;
    const at::Tensor scratch = bytes_beside(inputs[0], scratch_bytes);
    for (std::size_t i = 0; i < inputs.size(); ++i) call.inputs.at(i) = inputs[i].const_data_ptr();
    call.scratch = scratch.data_ptr();
    const auto on_stream = [&](void* stream) {
      call.stream = stream;
      pass(call);
    };
    const auto name = [&] { return fmt::format("{}: the {} kernel", op, method); };
    launch_on(inputs[0].device(), on_stream, name, " In bf16, launch.kernels can name another kernel.");
  }

  [[nodiscard]] Tensors forward(const Tensors& inputs, const OperatorCall& given) const {
    kernels::ScanCall call = plan(inputs[0].device(), inputs[0].scalar_type(), given, inputs);
    const c10::ScalarType type = kernel().has_fp32_output ? at::kFloat : inputs[0].scalar_type();
    const at::Tensor y = inputs[0].new_empty(inputs[0].sizes(), type);
    const at::Tensor states = bytes_beside(y, given.needs_backward ? call.plan.saved_bytes : 0);
    call.y = y.data_ptr();
    call.saved = given.needs_backward ? states.data_ptr() : nullptr;
    launch(kernel().forward, call, map_tensors(inputs, aligned), call.plan.forward_scratch_bytes);
    return {y, states};
  }

  [[nodiscard]] Tensors backward(const Tensors& saved, const at::Tensor& grad_y, const OperatorCall& given) const {
    const std::vector<Operand>& operands = find_operator(op).op.inputs;
    const Tensors inputs = map_tensors(at::TensorList(saved).slice(0, operands.size()), aligned);
    const at::Tensor gradient = aligned(grad_y);
    kernels::ScanCall call = plan(grad_y.device(), inputs[0].scalar_type(), given, inputs);
    call.saved = saved.back().data_ptr();
    call.grad_y = gradient.const_data_ptr();
    Tensors grads;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      at::DimVector sizes(inputs[i].sizes());
      if (is_parameter(operands[i])) sizes.insert(sizes.begin(), call.plan.segments * call.shape.batch);
      call.grads.at(i) = grads.emplace_back(inputs[i].new_empty(sizes)).data_ptr();
    }
    launch(kernel().backward, call, inputs, call.plan.backward_scratch_bytes);
    for (std::size_t i = 0; i < grads.size(); ++i) {
      if (is_parameter(operands[i])) grads[i] = grads[i].sum(0);
    }
    return grads;
  }

  std::string_view op, method;
  ShapeOf shape_of;
};

}  // namespace

kernels::Element element_of(c10::ScalarType type) {
  if (type == c10::kBFloat16) return kernels::Element::kBFloat16;
  if (type == c10::kHalf) return kernels::Element::kFloat16;
  return type == c10::kDouble ? kernels::Element::kFloat64 : kernels::Element::kFloat32;
}

kernels::Sequences sequences_of(const OperatorCall& call, c10::ScalarType type) {
  const auto [batch, tokens, heads, head_size] = call.shape;
  const std::int64_t columns = is_by_column(call.order) ? call.grid.columns : 1;
  return {batch, tokens, heads, head_size, element_of(type), columns, is_reversed(call.order)};
}

Kernel gpu_scan(std::string_view op, std::string_view method, ShapeOf shape_of) {
  const GpuScan scan{op, method, shape_of};
  return {.name = std::string(method),
          .forward = std::bind_front(&GpuScan::forward, scan),
          .backward = std::bind_front(&GpuScan::backward, scan),
          .supports = std::bind_front(&GpuScan::supports, scan),
          .tolerance = [scan](c10::ScalarType type) { return scan.kernel().tolerance(element_of(type)); },
          .traffic =
              [scan](c10::Device device, c10::ScalarType type, const OperatorShape& shape) {
                const kernels::ScanPlan plan = scan.plan(device, type, {.shape = shape}).plan;
                return Kernel::Traffic{plan.forward_traffic_bytes, plan.backward_traffic_bytes};
              }};
}

}  // namespace keel::ops
