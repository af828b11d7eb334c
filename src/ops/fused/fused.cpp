#include "ops/fused/fused.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/record_function.h>
#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <limits>
#include <mutex>

#include "core/log.h"
#include "kernels/fused/blocks.h"
#include "kernels/fused/operands.h"
#include "ops/accelerator.h"
#include "ops/copies.h"
#include "ops/gradient.h"
#include "ops/recompute.h"
#include "ops/registry.h"
#include "ops/scans/scan.h"

namespace keel::ops {
namespace {

using kernels::fused::Call;

/// Reads what the kernels declare of their operands.
template <class... Ops>
auto signatures_of(kernels::fused::List<Ops...> /*all*/) {
  static_assert(sizeof...(Ops) == static_cast<std::size_t>(Fused::kGelu) + 1);
  return std::array{Signature{.name = Ops::kName,
                              .forward_name = std::string("keel::") + Ops::kName,
                              .backward_name = std::string("keel::") + Ops::kName + "_backward",
                              .inputs = Ops::kInputs,
                              .tokens = Ops::kTokens,
                              .parameters = Ops::kParameters,
                              .wide = Ops::kWide,
                              .saved = Ops::kSaved,
                              .repeats_input = Ops::kRepeatsInput,
                              .repeats_gradient = Ops::kRepeatsGradient,
                              .has_scalars = Ops::kHasScalars,
                              .is_pointwise = Ops::kIsPointwise,
                              .shifts = Ops::kShifts,
                              .needs_heads = Ops::kHasHeads || Ops::kShifts}...};
}

/// The tensor itself if a kernel can read it: rows at even distances, each of them dense and aligned.
at::Tensor readable(const at::Tensor& x) {
  const std::int64_t pack = kernels::fused::kBytesPerThread / x.element_size();
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(x.const_data_ptr()) % kernels::fused::kBytesPerThread == 0;
  if (x.is_contiguous()) return is_aligned ? x : x.clone();
  const bool has_rows = x.dim() == 3 && x.stride(2) == 1 && x.stride(1) % pack == 0 && x.stride(0) % pack == 0 &&
                        (x.size(1) == 1 || x.stride(0) == x.size(1) * x.stride(1));
  return has_rows && is_aligned ? x : x.clone(at::MemoryFormat::Contiguous);
}

kernels::fused::Rows rows_of(const at::Tensor& x) {
  if (!x.defined()) return {};
  return {.data = x.data_ptr(), .stride = x.is_contiguous() ? x.size(2) : x.stride(x.size(1) == 1 ? 0 : 1)};
}

Tensors all_readable(const Tensors& tensors) { return map_tensors(tensors, readable); }

/// The groups of rows that work side by side. On the CPU their number follows from the rows alone, so that the threads
/// change no bit. On a GPU, blocks that load parameters are as many as run at once. The others come in a few waves, so
/// that the last to start delay little. Each takes a few rounds of rows at the least, so a small call, as in a check,
/// runs the same loop as a large one.
int count_groups(const Call& call, bool has_parameters, c10::Device device) {
  constexpr std::int64_t kRowsPerGroup = 64, kMostOnCpu = 256, kWaves = 4, kLeastRounds = 3;
  if (device.is_cpu()) return static_cast<int>(std::clamp<std::int64_t>(call.rows / kRowsPerGroup, 1, kMostOnCpu));
  const Gpu& gpu = gpu_of(device);
  const kernels::fused::Blocks blocks = kernels::fused::blocks_of(call);
  const std::int64_t most = (has_parameters ? 1 : kWaves) * blocks.resident(gpu.architecture) * gpu.multiprocessors;
  const std::int64_t least_rows = kLeastRounds * blocks.rows;
  return static_cast<int>(
      std::min((call.rows + least_rows - 1) / least_rows, (most + blocks.tiles - 1) / blocks.tiles));
}

/// Both passes of one call. It holds none of the operands.
class FusedPasses {
 public:
  FusedPasses(Fused op, const FusedOperands& operands, c10::ScalarType narrow, LateCopies copies)
      : signature_(&signature_of(op)),
        copies_(std::move(copies)),
        outputs_(op == Fused::kBlends || op == Fused::kShiftMixes ? operands.parameters.size()
                                                                  : signature_->tokens - signature_->inputs),
        narrow_(narrow),
        device_(operands.tokens.front().device()),
        shape_(operands.tokens.front().sizes()) {
    for (const at::Tensor& x : operands.tokens) input_shapes_.emplace_back(x.defined() ? x.sizes() : at::IntArrayRef());
    call_ = {.number = static_cast<int>(op),
             .element = element_of(narrow),
             .rows = shape_[0] * shape_[1],
             .width = static_cast<int>(shape_[2]),
             .head_size = static_cast<int>(operands.head_size),
             .tokens = static_cast<int>(shape_[1]),
             .columns = static_cast<int>(operands.grid.columns),
             .by_column = is_by_column(operands.order),
             .reversed = is_reversed(operands.order),
             .eps = static_cast<float>(operands.eps)};
    if (signature_->shifts && operands.grid == Grid()) {
      call_.head_size = 4 * call_.width;
      call_.columns = call_.tokens;
      call_.by_column = false;
    }
    call_.groups = count_groups(call_, std::ranges::any_of(operands.parameters, &at::Tensor::defined), device_);
    const Tensors inputs = unstacked(operands.tokens);
    for (std::size_t i = 0; i < inputs.size(); ++i) call_.present |= inputs[i].defined() ? 1U << i : 0U;
  }

  [[nodiscard]] Tensors forward(const Tensors& tokens, const Tensors& parameters, const at::Tensor& scales) const {
    Tensors outputs;
    for (std::size_t i = 0; i < outputs_; ++i) {
      const bool is_input = i == 0 && signature_->repeats_input;
      outputs.push_back(is_input ? tokens.front().detach() : empty(shape_, signature_->inputs + i));
    }
    const Tensors values = in_order(all_readable(tokens), outputs);
    launch(call_, values, all_readable(parameters), scales);
    return outputs;
  }

  /// A token for each of the operator's, then the parameters and the scales.
  [[nodiscard]] Tensors to_save(const Tensors& tokens, const Tensors& outputs, const Tensors& parameters,
                                const at::Tensor& scales) const {
    Tensors saved = in_order(tokens, outputs);
    for (std::size_t token = 0; token < saved.size(); ++token) {
      if (!signature_->is_saved(token)) saved[token].reset();
    }
    return concatenate(concatenate(saved, parameters), scales);
  }

  /// The gradients of the tokens, then of the parameters.
  Tensors operator()(const Tensors& saved, const Tensors& grad_outputs) const {
    const auto first_parameter = saved.begin() + static_cast<std::ptrdiff_t>(signature_->tokens);
    const Tensors values = all_readable(Tensors(saved.begin(), first_parameter));
    const Tensors parameters = all_readable(Tensors(first_parameter, saved.end() - 1));
    Tensors grads;
    for (std::size_t i = 0; i < input_shapes_.size(); ++i) {
      const bool is_repeated = i == 0 && signature_->repeats_gradient;
      grads.push_back(is_repeated ? grad_outputs.front() : empty(input_shapes_[i], i));
    }
    Tensors all_grads = in_order(grads, all_readable(grad_outputs));
    if (signature_->repeats_gradient) all_grads.front().reset();

    Call call = call_;
    call.is_backward = true;
    call.summed = std::ranges::any_of(parameters, &at::Tensor::defined) ? static_cast<int>(signature_->parameters) : 0;
    call.groups = count_groups(call, call.summed > 0, device_);
    const at::Tensor sums = at::empty({call.groups, call.summed, call.width}, at::device(device_).dtype(at::kFloat));
    call.sums = sums.data_ptr<float>();
    std::ranges::transform(all_grads, call.grads, rows_of);
    launch(call, values, parameters, saved.back());
    add_parameter_grads(sums, parameters, grads);
    return grads;
  }

 private:
  [[nodiscard]] at::Tensor empty(at::IntArrayRef shape, std::size_t token) const {
    return shape.empty() ? at::Tensor()
                         : at::empty(shape, at::device(device_).dtype(signature_->type_of(token, narrow_)));
  }

  /// A tensor for each of the operator's tokens.
  [[nodiscard]] Tensors in_order(const Tensors& inputs, const Tensors& outputs) const {
    Tensors all = unstacked(inputs);
    all.resize(signature_->inputs);
    all.insert(all.end(), outputs.begin(), outputs.end());
    all.resize(signature_->tokens);
    return all;
  }

  void add_parameter_grads(const at::Tensor& sums, const Tensors& parameters, Tensors& grads) const {
    at::Tensor totals;
    for (std::int64_t i = 0; i < std::ssize(parameters); ++i) {
      at::Tensor& grad = grads.emplace_back();
      if (!parameters[i].defined()) continue;
      if (!totals.defined()) {
        totals = sums.new_empty(sums.sizes().slice(1));
        copies_.add({.from = sums.flatten(1), .to = totals.flatten()});
      }
      const bool are_scalars = signature_->has_scalars && i + 1 == std::ssize(parameters);
      grad = (are_scalars ? sums.narrow(1, i, 2).sum(at::IntArrayRef({0, 2})) : totals[i]).view(parameters[i].sizes());
    }
  }

  void launch(Call call, const Tensors& values, const Tensors& parameters, const at::Tensor& scales) const {
    RECORD_FUNCTION((call.is_backward ? signature_->backward_name : signature_->forward_name).c_str(),
                    std::vector<c10::IValue>());
    const auto floats = [](const at::Tensor& x) { return x.defined() ? x.const_data_ptr<float>() : nullptr; };
    std::ranges::transform(values, call.values, rows_of);
    std::ranges::transform(parameters, call.parameters, floats);
    if (signature_->has_scalars) call.parameters[parameters.size()] = floats(parameters.back()) + 1;
    call.scales = floats(scales);
    if (device_.is_cpu()) {
      at::parallel_for(0, call.groups, 1, [&](auto begin, auto end) { kernels::cpu::run_fused(call, {begin, end}); });
      return;
    }
    const auto on_stream = [&](void* stream) {
      call.stream = stream;
      accelerator().fused(call);
    };
    launch_on(device_, on_stream, [&] { return fmt::format("the fused operator {}", signature_->name); });
  }

  const Signature* signature_;
  LateCopies copies_;
  std::size_t outputs_;
  c10::ScalarType narrow_;
  c10::Device device_;
  at::DimVector shape_;
  /// Empty where an input is absent.
  std::vector<at::DimVector> input_shapes_;
  Call call_;
};

/// Backward's blocks are the smaller ones.
bool fits_a_gpu(Fused op, const at::Tensor& x, c10::ScalarType narrow) {
  const Call call{.number = static_cast<int>(op),
                  .is_backward = true,
                  .element = element_of(narrow),
                  .width = static_cast<int>(x.size(2))};
  return kernels::fused::blocks_of(call).is_possible && x.size(0) * x.size(1) <= std::numeric_limits<int>::max();
}

bool has_kernel(Fused op, const FusedOperands& operands, c10::ScalarType narrow) {
  const Signature& signature = signature_of(op);
  const at::Tensor& x = operands.tokens.front();
  const bool has_type = narrow == at::kFloat || narrow == at::kBFloat16 || (narrow == at::kHalf && !x.is_cpu());
  if (!has_type || x.numel() == 0 || !has_fused_kernels(x.device())) return false;
  const std::int64_t width = x.size(2);
  const bool fits = signature.is_pointwise ? width >= 16 && width % 8 == 0 : width % 16 == 0;
  const bool shifts_row = op == Fused::kShiftMixes && operands.head_size == width && width % 32 == 0;
  if (!fits || (signature.needs_heads && operands.head_size != 32 && operands.head_size != 64 && !shifts_row)) {
    static std::once_flag warned;
    std::call_once(warned, [&] {
      log::info("no fused kernel takes a width of {}, so the model is slower; multiples of {} have one", width,
                signature.needs_heads ? 32 : 16);
    });
    return false;
  }
  if (x.is_cpu() || fits_a_gpu(op, x, narrow)) return true;
  static std::once_flag warned;
  std::call_once(warned, [&] {
    log::info("rows of {} values are too wide for the GPU's fused {}, so the model is slower", width, signature.name);
  });
  return false;
}

/// A kernel would read beyond a tensor that does not fit the first.
void check_operands(const Signature& signature, const FusedOperands& operands) {
  const at::Tensor& x = operands.tokens.front();
  const auto require = [&](bool holds) { TORCH_CHECK(holds, "the operands of ", signature.name, " do not fit"); };
  require(x.dim() == 3 && (operands.grid == Grid() || operands.grid.tokens() == x.size(1)));
  require(!signature.needs_heads || (operands.head_size > 0 && x.size(2) % operands.head_size == 0));
  for (const at::Tensor& token : unstacked(operands.tokens)) {
    require(!token.defined() || (token.sizes() == x.sizes() && token.device() == x.device()));
  }
  for (const at::Tensor& parameter : operands.parameters) {
    const std::int64_t count = signature.has_scalars && &parameter == &operands.parameters.back() ? 2 : x.size(2);
    require(!parameter.defined() || (parameter.numel() == count && parameter.device() == x.device()));
  }
  const at::Tensor& scales = operands.scales;
  require(!scales.defined() ||
          (scales.numel() == x.size(0) && scales.is_contiguous() && scales.device() == x.device()));
}

/// `run_composed`, as a function of the tokens and the parameters in one list.
auto composed_form(Fused op, FusedOperands rest) {
  const std::ptrdiff_t tokens = std::ssize(rest.tokens);
  rest.tokens.clear();
  rest.parameters.clear();
  return [op, tokens, rest](const Tensors& inputs) {
    FusedOperands operands = rest;
    operands.tokens.assign(inputs.begin(), inputs.begin() + tokens);
    operands.parameters.assign(inputs.begin() + tokens, inputs.end());
    return run_composed(op, operands);
  };
}

/// The results of these operators are small, or are kept anyway as the next layer's input.
bool is_worth_keeping(Fused op) { return op == Fused::kTanh || op == Fused::kSigmoid || op == Fused::kResidual; }

}  // namespace

Tensors Signature::typed(Tensors given, c10::ScalarType narrow, std::size_t first) const {
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i].defined()) given[i] = given[i].to(type_of(first + i, narrow));
  }
  return given;
}

const Signature& signature_of(Fused op) {
  static const auto kAll = signatures_of(kernels::fused::All());
  return kAll.at(static_cast<std::size_t>(op));
}

std::string_view name_of(Fused op) { return signature_of(op).name; }

std::vector<Fused> all_fused() {
  std::vector<Fused> all(static_cast<std::size_t>(Fused::kGelu) + 1);
  for (std::size_t number = 0; number < all.size(); ++number) all[number] = static_cast<Fused>(number);
  return all;
}

c10::ScalarType narrow_type(const FusedOperands& operands) {
  for (const at::Tensor& operand : concatenate(operands.tokens, operands.parameters)) {
    if (operand.defined() && product_type(operand) != at::kFloat) return product_type(operand);
  }
  return at::kFloat;
}

Tensors unstacked(Tensors tokens) {
  if (!tokens.back().defined() || tokens.back().dim() != 4) return tokens;
  const Tensors members = tokens.back().unbind();
  tokens.pop_back();
  return concatenate(tokens, members);
}

Tensors run_fused(Fused op, const FusedOperands& operands) {
  const Signature& signature = signature_of(op);
  check_operands(signature, operands);
  const c10::ScalarType narrow = narrow_type(operands);
  if (!has_kernel(op, operands, narrow)) return run_composed(op, operands);

  const Tensors tokens = signature.typed(operands.tokens, narrow);
  const Tensors parameters = map_tensors(operands.parameters, [](const at::Tensor& x) { return x.to(at::kFloat); });
  const LateCopies copies;
  return with_gradient(tokens, parameters, copies, [&]() -> Pass {
    const FusedPasses passes(op, operands, narrow, copies);
    const auto compute = [&] { return passes.forward(tokens, parameters, operands.scales); };
    const Tensors outputs = is_worth_keeping(op) ? costly(compute) : compute();
    return {.outputs = outputs,
            .saved = passes.to_save(tokens, outputs, parameters, operands.scales),
            .backward = passes,
            .composed = composed_form(op, operands)};
  });
}

}  // namespace keel::ops
