// `keel bench fused`: the fused operators and the update, against a copy.
#include <ATen/ops/ones.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "bench/bench.h"
#include "core/device.h"
#include "dist/launch/placement.h"
#include "models/registry.h"
#include "models/stages.h"
#include "nn/patches.h"
#include "ops/fused/fused_example.h"
#include "ops/update/update.h"
#include "runtime/model_setup.h"

namespace keel::bench {
namespace {

/// The widths at which a stage of that width calls the operator.
std::vector<std::int64_t> widths_of(ops::Fused op, std::int64_t width) {
  if (op == ops::Fused::kTanh) return {24, 64, 128};  // VRWKV7's low ranks, as a GPU pads them
  if (op == ops::Fused::kSigmoid) return {120};
  if (op == ops::Fused::kSwiglu) return {((8 * width / 3) + 7) / 8 * 8};
  return {op == ops::Fused::kSquaredRelu || op == ops::Fused::kGelu ? 4 * width : width};
}

/// What sets the operands apart from the operator's other examples, such as "3 inputs, 2 parameters, drop path".
std::string variant_of(const ops::FusedOperands& operands) {
  const auto defined = [](const Tensors& all) { return std::ranges::count_if(all, &at::Tensor::defined); };
  std::string text = count_of(defined(ops::unstacked(operands.tokens)), "input");
  if (const auto count = defined(operands.parameters); count > 0) text += ", " + count_of(count, "parameter");
  if (operands.scales.defined()) text += ", drop path";
  if (operands.grid == Grid()) text += ", sequence";
  if (is_by_column(operands.order)) text += ", columns";
  if (is_reversed(operands.order)) text += ", reversed";
  return text;
}

/// The bytes of the token tensors that a pass must read or write, each once. Parameters and their sums are left out.
Kernel::Traffic traffic_of(ops::Fused op, const ops::FusedOperands& operands, const Tensors& outputs) {
  const ops::Signature& signature = ops::signature_of(op);
  Tensors tokens = ops::unstacked(operands.tokens);
  tokens.resize(signature.inputs);
  tokens = ops::concatenate(tokens, outputs);
  // The gradient of a plain sum does not depend on the branch.
  const bool reads_saved = op != ops::Fused::kResidual || ops::leaves_of(operands).size() > 2;
  Kernel::Traffic traffic;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const auto bytes = static_cast<std::int64_t>(tokens[i].defined() ? tokens[i].nbytes() : 0);
    if (i != signature.inputs || !signature.repeats_input) traffic.forward += bytes;
    if (i != 0 || !signature.repeats_gradient) traffic.backward += bytes;
    if (reads_saved && signature.is_saved(i)) traffic.backward += bytes;
  }
  return traffic;
}

/// Times a pass that moves that many bytes, and returns the fields for its row, each with the prefix.
using Figures = std::function<Json(const std::string& prefix, std::int64_t bytes, const std::function<void()>& pass)>;

/// The example has one image.
Json measure_operator(const ops::FusedExample& example, std::int64_t batch, const Compute& compute,
                      const Figures& figures) {
  const ops::FusedOperands operands = example.placed(compute.device, compute.precision, batch);
  const auto forward = [&](bool with_grad) {
    const c10::AutoGradMode mode(with_grad);
    const Autocast autocast(compute);
    return ops::run_fused(example.op, operands);
  };
  const Tensors leaves = ops::leaves_of(operands), outputs = forward(true);
  const Tensors grads = ops::map_tensors(outputs, [](const at::Tensor& y) { return y.detach().clone(); });
  const Kernel::Traffic bytes = traffic_of(example.op, operands, outputs);
  const at::Tensor& x = example.operands.tokens.front();
  Json row{{"case", "fused"},
           {"operator", ops::name_of(example.op)},
           {"variant", variant_of(operands)},
           {"precision", precision_name(compute.precision)},
           {"batch", batch},
           {"tokens", x.size(1)},
           {"width", x.size(2)}};
  row.update(figures("forward_", bytes.forward, [&] { forward(false); }));
  row.update(figures("backward_", bytes.backward,
                     [&] { torch::autograd::grad(outputs, leaves, grads, /*retain_graph=*/true); }));
  return row;
}

/// With AdamW, clipping and the moving average.
Json measure_update(const Backbone& model, const Compute& compute, const Figures& figures) {
  // The gradient is read twice. The weight, both moments and the average are read and written.
  constexpr std::int64_t kBytesPerWeight = sizeof(float) * (2 + 8);
  const auto one = [&] { return at::ones({}).to(compute.device); };
  ops::UpdateOperands operands{.steps = one(), .average_steps = one()};
  for (const auto& [name, parameter] : models::parameters_of(model)) {
    const at::Tensor value = parameter.detach().to(compute.device);
    operands.tensors.push_back({.value = value,
                                .gradient = value.clone(),
                                .first = value.clone(),
                                .second = value.abs(),
                                .average = value.clone()});
  }
  const ops::UpdateRule rule{.rate = 1e-3, .clip_norm = 5, .betas = {0.9, 0.999}, .eps = 1e-8, .average_decay = 0.999};
  const std::int64_t weights = models::count_parameters(model);
  Json row{{"case", "update"}, {"parameters", weights}};
  row.update(figures("", kBytesPerWeight * weights, [&] { ops::run_update(operands, rule); }));
  return row;
}

}  // namespace

void measure_fused(config::Config config, int rounds, const std::function<void(const Json& row)>& report) {
  runtime::check_model(config);
  const c10::Device device = dist::first_device(config);
  const Compute compute = runtime::claim_compute(config, device, cores_beside(device));
  config.resolve_classes(models::kDefaultClasses);
  const ModelSettings& model = config.settings().model;
  const std::vector<Stage> stages = models::Stages(model).all;
  const auto grid_of = [&](const Stage& stage) { return nn::grid_of(model.image_size, stage.stride); };
  std::int64_t values = 0;
  for (const Stage& stage : stages) values = std::max(values, grid_of(stage).tokens() * stage.width);
  const std::int64_t batch = batch_size(config, compute);
  const LargeCopy copy(device);
  // The largest operator has 17 tensors, each with a gradient, and makes its 7 results anew.
  constexpr double kTensorsAlive = 42;
  refuse_unless_it_fits(
      kTensorsAlive * static_cast<double>(c10::elementSize(compute.precision)) * static_cast<double>(batch * values),
      device.is_cpu() ? usable_memory_bytes() : free_memory_bytes(device));

  const double bandwidth = copy.bandwidth(rounds);
  report(copy_row(device, bandwidth));
  const Figures figures = [&](const std::string& prefix, std::int64_t bytes, const std::function<void()>& pass) {
    const double seconds = copy.seconds_of(pass, rounds);
    return Json{{prefix + "ms", 1e3 * seconds},
                {prefix + "bytes", bytes},
                {prefix + "share_of_copy", static_cast<double>(bytes) / seconds / bandwidth}};
  };
  for (const ops::Fused op : ops::all_fused()) {
    for (const Stage& stage : stages) {
      for (const std::int64_t width : widths_of(op, stage.width)) {
        if (ops::signature_of(op).needs_heads && width % model.head_size != 0) continue;
        const ops::FusedExample::Shape shape{
            .batch = 1, .grid = grid_of(stage), .width = width, .head_size = model.head_size};
        for (const auto& each : ops::fused_examples(op, shape)) report(measure_operator(each, batch, compute, figures));
      }
    }
  }
  report(measure_update(*create_backbone(config.settings().model, config.settings().train.seed), compute, figures));
}

}  // namespace keel::bench
