#include "ops/fused/fused_workload.h"

#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "core/text.h"
#include "ops/fused/fused_signature.h"

namespace keel::ops {

FusedWorkload::FusedWorkload(const FusedExample& example, std::int64_t times, const Compute& compute)
    : op_(example.op), compute_(compute), operands_(example.operands) {
  for (std::size_t i = 0; i < operands_.tokens.size(); ++i) {
    at::Tensor& x = operands_.tokens[i];
    if (!x.defined()) continue;
    x = x.to(compute.device, signature_of(op_).type_of(i, compute.precision)).tile({times, 1, 1});
    leaves_.push_back(x.requires_grad_());
  }
  for (at::Tensor& x : operands_.parameters) {
    if (x.defined()) leaves_.push_back(x = x.to(compute.device).detach().requires_grad_());
  }
  if (operands_.scales.defined()) operands_.scales = operands_.scales.to(compute.device).repeat({times});
  const Autocast autocast(compute_);
  outputs_ = run_fused(op_, operands_);
  for (const at::Tensor& y : outputs_) grad_outputs_.push_back(y.detach().clone());
  count_bytes();
}

void FusedWorkload::forward() const {
  const c10::NoGradGuard no_grad;
  const Autocast autocast(compute_);
  run_fused(op_, operands_);
}

void FusedWorkload::backward() const { torch::autograd::grad(outputs_, leaves_, grad_outputs_, /*retain_graph=*/true); }

void FusedWorkload::count_bytes() {
  const Signature& signature = signature_of(op_);
  Tensors tokens = unstacked(operands_.tokens);
  tokens.resize(signature.inputs);
  tokens = concatenate(tokens, outputs_);
  // The gradient of a plain sum does not depend on the branch.
  const bool reads_saved = op_ != Fused::kResidual || leaves_.size() > 2;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const auto bytes = static_cast<std::int64_t>(tokens[i].defined() ? tokens[i].nbytes() : 0);
    if (i != signature.inputs || !signature.repeats_input) forward_bytes_ += bytes;
    if (i != 0 || !signature.repeats_gradient) backward_bytes_ += bytes;
    if (reads_saved && signature.is_saved(i)) backward_bytes_ += bytes;
  }
}

std::string FusedWorkload::variant() const {
  const auto defined = [](const Tensors& all) { return std::ranges::count_if(all, &at::Tensor::defined); };
  std::string text = count_of(defined(unstacked(operands_.tokens)), "input");
  if (const auto count = defined(operands_.parameters); count > 0) text += ", " + count_of(count, "parameter");
  if (operands_.scales.defined()) text += ", drop path";
  if (is_by_column(operands_.order)) text += ", columns";
  if (is_reversed(operands_.order)) text += ", reversed";
  return text;
}

}  // namespace keel::ops
