// The way from `run_operator` to a kernel: the check of the signature, the fallbacks, autograd and the profile.
#include <ATen/autocast_mode.h>
#include <ATen/record_function.h>
#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <array>
#include <optional>

#include "core/compute.h"
#include "core/text.h"
#include "keel/error.h"
#include "kernels/gpu.h"
#include "ops/gradient.h"
#include "ops/kernel_check.h"
#include "ops/recompute.h"

namespace keel {
namespace ops {
namespace {

std::string describe(const at::Tensor& x) {
  if (!x.defined()) return "undefined";
  return fmt::format("{} [{}] on {}", precision_name(x.scalar_type()), fmt::join(x.sizes(), ", "), x.device().str());
}

[[noreturn]] void refuse(const Operator& op, const std::string& cause, const std::string& fix) {
  throw Error(fmt::format("{}: {}", op.name, cause), fix);
}

/// A composed reference, which computes in fp32 whatever the type of its inputs.
Kernel in_fp32(const Operator& op) {
  return {.name = "reference", .forward = [op](const Tensors& inputs, const auto& call) {
            const Tensors wide = map_tensors(inputs, [](const at::Tensor& x) { return x.to(at::kFloat); });
            return Tensors{op.reference.forward(wide, call).at(0).to(output_type(op, inputs[0].scalar_type()))};
          }};
}

/// The CPU's kernel for inputs on a GPU, in fp32 and between copies. It waits for the device.
Kernel through_cpu(const Operator& op, const Kernel& kernel) {
  const std::size_t input_count = op.inputs.size();
  const auto on_cpu = [](const at::Tensor& x) { return x.cpu().to(at::kFloat); };
  const auto forward = [=](const Tensors& inputs, const OperatorCall& call) {
    Tensors results = kernel.forward(map_tensors(inputs, on_cpu), call);
    results[0] = results[0].to(inputs[0].device(), output_type(op, inputs[0].scalar_type()));
    return results;
  };
  const auto backward = [=](const Tensors& saved, const at::Tensor& grad_output, const OperatorCall& call) {
    Tensors copies = saved;
    for (std::size_t i = 0; i < input_count; ++i) copies[i] = on_cpu(saved[i]);
    Tensors grads = kernel.backward(copies, on_cpu(grad_output), call);
    for (std::size_t i = 0; i < input_count; ++i) grads[i] = grads[i].to(saved[i].options());
    return grads;
  };
  return {.name = "on the CPU", .forward = forward, .backward = backward};
}

const Kernel& select_kernel(const Registration& entry, const at::Tensor& x, std::int64_t head_size) {
  const Operator& op = entry.op;
  if (x.is_cpu() && x.scalar_type() == at::kDouble) return op.reference;
  const bool fits = entry.takes_head_size(head_size);
  if (const Kernel* kernel = fits ? entry.kernel_in_use(x.device(), x.scalar_type()) : nullptr) return *kernel;
  const bool is_composed = !op.reference.backward;
  if ((is_composed || (fits && !x.is_cpu())) && supports(entry.fallback, x.device(), x.scalar_type())) {
    return entry.fallback;
  }
  const std::string heads = fmt::format(", and heads of {}", fmt::join(op.head_sizes, " or "));
  refuse(op, fmt::format("there is no kernel for {}.", describe(x)),
         fmt::format("Use {}{}.{}", x.is_cpu() ? "fp32 or bf16" : "fp32, bf16 or fp16",
                     op.head_sizes.empty() ? "" : heads, x.is_cpu() ? "" : " Only the CPU has fp64."));
}

/// What profile/flops.cpp needs of a forward pass: the inputs, and then N.
std::vector<c10::IValue> recorded_inputs(const Tensors& inputs, const OperatorCall& call) {
  std::vector<c10::IValue> recorded(inputs.begin(), inputs.end());
  recorded.emplace_back(call.shape.head_size);
  return recorded;
}

/// The forward pass of a kernel that has its own backward pass.
Pass run_kernel(const Registration& entry, const Kernel& kernel, const Tensors& inputs, const OperatorCall& call) {
  const Tensors results = costly([&] {
    RECORD_FUNCTION(entry.forward_name.c_str(), recorded_inputs(inputs, call));
    return kernel.forward(inputs, call);
  });
  return {.outputs = {results.at(0)},
          .saved = concatenate(inputs, at::TensorList(results).slice(1)),
          .backward = [&entry, &kernel, call](const Tensors& saved, const Tensors& grads) {
            const at::Tensor grad_output = grads.front().contiguous();
            RECORD_FUNCTION(entry.backward_name.c_str(), std::vector<c10::IValue>());
            return kernel.backward(saved, grad_output, call);
          }};
}

/// What the description lacks, or null.
const char* missing_from(const Operator& op) {
  const auto has_letters = [](const Operand& operand) {
    return std::ranges::all_of(operand.dimensions, [](char letter) { return letter >= 'A' && letter <= 'Z'; });
  };
  const auto is_complete = [](const Kernel& kernel) { return !kernel.name.empty() && kernel.forward; };
  if (op.name.empty() || !op.reference.forward || !op.example) return "a name, a reference and an example";
  if (op.inputs.empty() || !op.inputs[0].dimensions.starts_with("BT") || !std::ranges::all_of(op.inputs, has_letters)) {
    return "capital letters as dimensions, and a first input that starts with BT";
  }
  if (!std::ranges::all_of(op.gpu_kernels, is_complete) || (op.cpu_kernel && !is_complete(*op.cpu_kernel))) {
    return "a name and a forward pass for each kernel";
  }
  const bool has_cpu_backward = op.cpu_kernel && op.cpu_kernel->backward;
  return op.reference.backward && !has_cpu_backward ? "a composed reference, or a CPU kernel with backward" : nullptr;
}

}  // namespace

c10::ScalarType product_type(const at::Tensor& x) {
  const c10::DeviceType device = x.device().type();
  const bool is_on = at::autocast::is_autocast_available(device) && at::autocast::is_autocast_enabled(device);
  const bool is_cast = is_on && x.is_floating_point() && x.scalar_type() != at::kDouble;
  return is_cast ? at::autocast::get_autocast_dtype(device) : x.scalar_type();
}

OperatorCall prepare_call(const Operator& op, Tensors& inputs, ScanOrder order, Grid grid) {
  if (inputs.size() != op.inputs.size()) {
    refuse(op, fmt::format("it was given {}.", count_of(std::ssize(inputs), "input")),
           fmt::format("Give it {}.", op.inputs.size()));
  }
  const at::Tensor& first = inputs[0];
  std::array<std::optional<std::int64_t>, 'Z' - 'A' + 1> sizes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    at::Tensor& x = inputs[i];
    const auto& [name, letters] = op.inputs[i];
    bool fits = x.defined() && x.dim() == std::ssize(letters) && x.device() == first.device() && first.size(1) > 0;
    for (std::int64_t dim = 0; fits && dim < x.dim(); ++dim) {
      std::optional<std::int64_t>& size = sizes.at(letters[dim] - 'A');
      if (!size) size = x.size(dim);
      fits = size == x.size(dim);
    }
    if (fits && is_parameter(op.inputs[i])) {
      x = x.to(first.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
    } else if (fits) {
      x = x.to(product_type(x));
      fits = x.scalar_type() == first.scalar_type();
    }
    if (fits) continue;
    const std::string contrast = i > 0 ? fmt::format(", but {} is {}", op.inputs[0].name, describe(first)) : "";
    refuse(op, fmt::format("{} is {}{}.", name, describe(x), contrast),
           fmt::format("Give it the shape [{}]. All inputs must be on one device, with T >= 1, and those with a batch "
                       "must have one type.",
                       fmt::join(letters, ", ")));
  }
  if ((is_by_column(order) || grid != Grid{}) && (grid.rows < 1 || grid.tokens() != first.size(1))) {
    refuse(
        op,
        fmt::format("the grid is {} x {}, but {} is {}.", grid.rows, grid.columns, op.inputs[0].name, describe(first)),
        "Give the grid that the T tokens fill.");
  }
  const auto size_of = [&](char letter) { return sizes.at(letter - 'A').value_or(1); };
  return {.shape = {size_of('B'), size_of('T'), size_of('H'), size_of('N')}, .order = order, .grid = grid};
}

}  // namespace ops

bool register_operator(Operator op) {
  if (const char* missing = ops::missing_from(op)) {
    ops::refuse(op, "the description of this operator is incomplete.", fmt::format("Give it {}.", missing));
  }
  ops::Registration entry{.check = ops::check_on_example};
  if (op.reference.backward && op.cpu_kernel) {
    entry.fallback = ops::through_cpu(op, *op.cpu_kernel);
  } else {
    entry.fallback = ops::in_fp32(op);
    entry.fallback_text = "the operators of its reference";
    if (!op.cpu_kernel) op.cpu_kernel = entry.fallback;
  }
  entry.op = std::move(op);
  return ops::add_to_registry(std::move(entry));
}

at::Tensor run_operator(std::string_view name, const Tensors& inputs, ScanOrder order, Grid grid) {
  const ops::Registration& entry = ops::find_operator(name);
  if (entry.op.inputs.empty()) ops::refuse(entry.op, "run_operator cannot run it.", "Call its own function.");
  Tensors prepared = inputs;
  OperatorCall call = ops::prepare_call(entry.op, prepared, order, grid);
  const at::Tensor& first = prepared[0];
  const Kernel& kernel = ops::select_kernel(entry, first, call.shape.head_size);
  if (!first.is_cpu() && std::max(call.shape.tokens, call.shape.batch * call.shape.heads) > kernels::kGpuMostItems) {
    ops::refuse(entry.op, fmt::format("{} is {}.", entry.op.inputs[0].name, ops::describe(first)),
                "On a GPU, keep T and B * H within 2^30.");
  }
  for (at::Tensor& x : prepared) x = x.contiguous();
  call.needs_backward = c10::GradMode::is_enabled() && std::ranges::any_of(prepared, &at::Tensor::requires_grad);
  if (kernel.backward) {
    return ops::with_gradient(prepared, [&] { return ops::run_kernel(entry, kernel, prepared, call); }).front();
  }
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  RECORD_FUNCTION(entry.forward_name.c_str(), ops::recorded_inputs(prepared, call));
  return kernel.forward(prepared, call).at(0);
}

}  // namespace keel
