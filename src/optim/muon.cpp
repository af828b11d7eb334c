#include "optim/muon.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/zeros.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <utility>

#include "ops/update/orthogonalize.h"
#include "optim/algorithm.h"

namespace keel::optim {

// The state is that of the tensors that it leaves to AdamW.
const bool kMuonIsRegistered = register_algorithm({
    .name = "muon",
    .keys = {"optimizer.betas", "optimizer.eps", "optimizer.momentum", "optimizer.nesterov"},
    .state_names = [](const OptimizerSettings&) { return std::vector<std::string>{"exp_avg", "exp_avg_sq"}; },
    .step = ops::FusedOptimizer::kMuon,
});

// This is timm's rule, and it suits the scans' models too. On 4,000 CIFAR-10 images, VRWKV7's held-out loss rises from
// 1.39 to 1.44 if its low-rank factors go to AdamW. Leaving out the stem and the head, or VMamba's A_logs and
// dt_projs_bias, moves it by 0.02 at most.
bool muon_takes(const at::Tensor& parameter) {
  constexpr std::int64_t kLeastSide = 4, kMostAspect = 128;
  if (parameter.dim() < 2 || parameter.size(0) <= 1 || parameter.size(1) <= 1) return false;
  const ops::MatrixSides sides(parameter);
  return sides.shorter >= kLeastSide && sides.longer <= kMostAspect * sides.shorter;
}

SharedOrthogonalization::SharedOrthogonalization(const Tensors& matrices, Ranks ranks, c10::ScalarType type)
    : ranks_(std::move(ranks)), type_(type), is_own_(matrices.size()) {
  const auto work_of = [&](const std::vector<std::size_t>& batch) {
    std::int64_t work = 0;
    for (const std::size_t i : batch) work += matrices[i].numel() * ops::MatrixSides(matrices[i]).shorter;
    return work;
  };
  // The largest batch that is left goes to the rank that has the least to do.
  std::vector<std::vector<std::size_t>> batches = ops::matrix_batches(matrices);
  std::ranges::stable_sort(batches, std::greater(), work_of);
  std::vector<std::int64_t> loads(ranks_.count);
  for (const std::vector<std::size_t>& batch : batches) {
    const auto least = std::ranges::min_element(loads);
    *least += work_of(batch);
    if (least - loads.begin() != ranks_.rank) continue;
    own_batches_.push_back(batch);
    for (const std::size_t i : batch) is_own_[i] = true;
  }
}

void SharedOrthogonalization::operator()(const Tensors& matrices) const {
  std::vector<Tensors> batches;
  for (const std::vector<std::size_t>& places : own_batches_) {
    Tensors& batch = batches.emplace_back();
    for (const std::size_t i : places) batch.push_back(matrices[i]);
  }
  ops::orthogonalize(batches, type_);
  if (ranks_.count > 1) exchange(matrices);
}

// The results are exact in that type, and so is their sum with the zeros of the other ranks.
void SharedOrthogonalization::exchange(const Tensors& matrices) const {
  std::int64_t size = 0;
  for (const at::Tensor& matrix : matrices) size += matrix.numel();
  const at::Tensor all = at::zeros({size}, matrices.front().options().dtype(type_));
  Tensors own, sent, others, received;
  std::int64_t offset = 0;
  for (std::size_t i = 0; i < matrices.size(); offset += matrices[i++].numel()) {
    const at::IntArrayRef sizes = matrices[i].sizes();
    (is_own_[i] ? own : others).push_back(matrices[i]);
    (is_own_[i] ? sent : received).push_back(all.as_strided(sizes, c10::contiguous_strides(sizes), offset));
  }
  if (!own.empty()) at::_foreach_copy_(sent, own);
  ranks_.all_reduce(all);
  if (!others.empty()) at::_foreach_copy_(others, received);
}

}  // namespace keel::optim
