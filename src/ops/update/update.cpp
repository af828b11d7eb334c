#include "ops/update/update.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

#include "core/device.h"
#include "kernels/update/update.h"
#include "ops/accelerator.h"
#include "ops/registry.h"
#include "ops/update/orthogonalize.h"

namespace keel::ops {
namespace {

bool suits_update_kernel(const UpdatedTensor& tensor, c10::Device device) {
  const at::Tensor& value = tensor.value;
  const auto suits = [&](const at::Tensor* x) {
    if (!x->defined()) return true;
    if (x->device() != device || x->scalar_type() != at::kFloat || x->sizes() != value.sizes()) return false;
    return value.is_contiguous() ? x->is_contiguous() : x->strides() == value.strides();
  };
  return value.numel() > 0 && value.is_non_overlapping_and_dense() &&
         std::ranges::all_of(std::array{&value, &tensor.gradient, &tensor.first, &tensor.second, &tensor.average},
                             suits);
}

float* floats_at(const at::Tensor& x, std::int64_t offset = 0) {
  return x.defined() ? static_cast<float*>(x.data_ptr()) + offset : nullptr;
}

/// LAMB's ratio is 1 for a tensor without decay, which makes its step AdamW's.
double direction_scale(const UpdatedTensor& tensor, const UpdateRule& rule) {
  if (tensor.is_orthogonalized) return muon_scale(tensor.value);
  const bool is_lamb = std::get<FusedOptimizer>(rule.optimizer) == FusedOptimizer::kLamb;
  return is_lamb && tensor.is_decayed && rule.weight_decay > 0 ? 1 : 0;
}

std::vector<kernels::UpdatePiece> cut_into_pieces(const std::vector<UpdatedTensor>& tensors, const UpdateRule& rule) {
  constexpr std::int64_t kSize = kernels::kUpdatePieceSize;
  std::vector<kernels::UpdatePiece> pieces;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const UpdatedTensor& tensor = tensors[index];
    const std::int64_t count = tensor.value.numel();
    for (std::int64_t offset = 0; offset < count; offset += kSize) {
      pieces.push_back({.value = floats_at(tensor.value, offset),
                        .gradient = floats_at(tensor.gradient, offset),
                        .first = floats_at(tensor.first, offset),
                        .second = floats_at(tensor.second, offset),
                        .average = floats_at(tensor.average, offset),
                        .count = static_cast<std::int32_t>(std::min(kSize, count - offset)),
                        .tensor = static_cast<std::int32_t>(index),
                        .pieces = offset == 0 ? static_cast<std::int32_t>((count + kSize - 1) / kSize) : 0,
                        .weight_decay = tensor.is_decayed ? static_cast<float>(rule.weight_decay) : 0,
                        .rate_scale = static_cast<float>(tensor.rate_scale),
                        .direction_scale = static_cast<float>(direction_scale(tensor, rule))});
    }
  }
  return pieces;
}

kernels::UpdateConstants constants_of(const UpdateRule& rule) {
  using enum kernels::UpdateAlgorithm;
  constexpr std::array kAlgorithms{kAdamW, kSgd, kLamb, kMuon};  // in the order of FusedOptimizer
  const auto decay = [](double kept) {
    return kernels::MomentDecay{static_cast<float>(kept), static_cast<float>(1 - kept),
                                static_cast<float>(std::log(kept))};
  };
  return {.algorithm = kAlgorithms.at(static_cast<std::size_t>(std::get<FusedOptimizer>(rule.optimizer))),
          .rate = static_cast<float>(rule.rate),
          .first = decay(rule.betas[0]),
          .second = decay(rule.betas[1]),
          .momentum = decay(rule.momentum),
          .nesterov = rule.nesterov,
          .eps = static_cast<float>(rule.eps),
          .clip_norm = static_cast<float>(rule.clip_norm.value_or(std::numeric_limits<double>::infinity())),
          .least_average_weight = static_cast<float>(1 - rule.average_decay)};
}

void update_on_cpu(const kernels::UpdateCall& call) {
  const auto on_all_pieces = [&](void (*pass)(const kernels::UpdateCall&, kernels::Range)) {
    at::parallel_for(0, call.count, 1, [&](auto begin, auto end) { pass(call, {begin, end}); });
  };
  if (call.finishes) {
    if (call.constants.algorithm == kernels::UpdateAlgorithm::kLamb) kernels::cpu::update_trust(call);
    on_all_pieces(kernels::cpu::update_finish);
  } else {
    on_all_pieces(kernels::cpu::update_measure);
    kernels::cpu::update_decide(call);
    on_all_pieces(kernels::cpu::update_apply);
  }
}

void run_update_passes(const kernels::UpdateCall& call, c10::Device device) {
  RECORD_FUNCTION("keel::update", std::vector<c10::IValue>());
  const auto on_stream = [&](void* stream) { accelerator().update(call, stream); };
  device.is_cpu() ? update_on_cpu(call) : launch_on(device, on_stream, [] { return "the fused update"; });
}

}  // namespace

double muon_scale(const at::Tensor& matrix) { return 0.2 * std::sqrt(MatrixSides(matrix).longer); }

UpdateFindings run_update(const UpdateOperands& operands, const UpdateRule& rule) {
  const c10::Device device = operands.steps.device();
  const auto suits = [&](const UpdatedTensor& tensor) { return suits_update_kernel(tensor, device); };
  if (!std::holds_alternative<FusedOptimizer>(rule.optimizer) || !has_fused_kernels(device, "update") ||
      !std::ranges::all_of(operands.tensors, suits)) {
    return run_composed_update(operands, rule);
  }
  std::vector<kernels::UpdatePiece> pieces = cut_into_pieces(operands.tensors, rule);
  // Gradients move from step to step, so each call sends its pieces. LibTorch reuses their memory only for later work
  // on the same stream.
  const c10::DeviceGuard guard(device);
  const auto bytes = static_cast<std::int64_t>(pieces.size() * sizeof(kernels::UpdatePiece));
  const at::Tensor sent =
      device.is_cpu() ? at::Tensor() : send(at::from_blob(pieces.data(), {bytes}, at::kByte), device);
  const at::Tensor squares = at::empty({2 * std::ssize(pieces)}, operands.steps.options());
  const at::Tensor step = at::empty({sizeof(kernels::UpdateStep) / sizeof(float)}, operands.steps.options());
  kernels::UpdateCall call{
      .pieces = sent.defined() ? static_cast<const kernels::UpdatePiece*>(sent.const_data_ptr()) : pieces.data(),
      .count = static_cast<int>(pieces.size()),
      .constants = constants_of(rule),
      .loss_scale = floats_at(operands.loss_scale),
      .steps = floats_at(operands.steps),
      .average_steps = floats_at(operands.average_steps),
      .squares = floats_at(squares),
      .step = static_cast<kernels::UpdateStep*>(step.data_ptr())};
  run_update_passes(call, device);
  Tensors directions;
  for (const UpdatedTensor& tensor : operands.tensors) {
    if (tensor.is_orthogonalized) directions.push_back(tensor.gradient);
  }
  if (!directions.empty()) rule.orthogonalize(directions);
  call.finishes = std::ranges::any_of(pieces, [](const auto& piece) { return piece.direction_scale > 0; });
  if (call.finishes) run_update_passes(call, device);
  // As any operator that writes in place does, for autograd's checks and for whatever keeps a copy of a weight.
  for (const UpdatedTensor& tensor : operands.tensors) tensor.value.unsafeGetTensorImpl()->bump_version();

  const auto field = [&](std::size_t offset) { return step[static_cast<std::int64_t>(offset / sizeof(float))]; };
  return {.grad_norm = field(offsetof(kernels::UpdateStep, grad_norm)),
          .skipped = field(offsetof(kernels::UpdateStep, skipped)),
          .worst = field(offsetof(kernels::UpdateStep, worst))};
}

}  // namespace keel::ops
