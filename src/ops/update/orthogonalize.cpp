#include "ops/update/orthogonalize.h"

#include <ATen/Parallel.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <utility>

#include "kernels/update/newton_schulz.h"
#include "ops/accelerator.h"

namespace keel::ops {
namespace {

/// Zeros around a matrix stay zeros and change no sum. They give cuBLAS the alignment of its fast kernels, and let the
/// many low ranks of a model share the launches of one batch.
std::pair<std::int64_t, std::int64_t> padded_sides(const at::Tensor& matrix) {
  constexpr std::int64_t kTile = 64;
  const MatrixSides sides(matrix);
  return {(sides.shorter + kTile - 1) / kTile * kTile, (sides.longer + kTile - 1) / kTile * kTile};
}

void orthogonalize_on_cpu(Tensors matrices, bool in_bf16) {
  RECORD_FUNCTION("keel::newton_schulz", std::vector<c10::IValue>());
  // Each thread takes the largest that is left.
  std::ranges::stable_sort(matrices, std::greater(), &at::Tensor::numel);
  std::atomic<std::size_t> next = 0;
  const Tensors dense = map_tensors(matrices, [](const at::Tensor& x) { return x.contiguous(); });
  std::int64_t most = 0;
  for (const at::Tensor& x : dense) {
    most = std::max(most, kernels::cpu::newton_schulz_scratch(x.size(0), x.numel() / x.size(0)));
  }
  const at::Tensor scratch = at::empty({std::min<std::int64_t>(at::get_num_threads(), std::ssize(dense)), most});
  at::parallel_for(0, scratch.size(0), 1, [&](std::int64_t thread, std::int64_t /*end*/) {
    for (std::size_t i = next++; i < dense.size(); i = next++) {
      const at::Tensor& x = dense[i];
      kernels::cpu::newton_schulz(x.data_ptr<float>(), x.size(0), x.numel() / x.size(0), in_bf16,
                                  scratch.data_ptr<float>() + (thread * most));
    }
  });
  for (std::size_t i = 0; i < dense.size(); ++i) {
    if (!dense[i].is_same(matrices[i])) matrices[i].copy_(dense[i]);
  }
}

/// x: [batch, m, n], with m <= n. A card without bf16 multiplies in fp32, and rounds at the same places.
at::Tensor newton_schulz_by_products(at::Tensor x) {
  const Gpu* gpu = find_gpu(x.device());
  const c10::ScalarType type = x.scalar_type(), wide = gpu != nullptr && gpu->has_bf16() ? type : at::kFloat;
  const auto rounded = [&](const at::Tensor& y) { return type == wide ? y : y.to(type).to(wide); };
  x = x.div_(x.norm(2, {1, 2}, /*keepdim=*/true).clamp_min_(kernels::kLeastNorm)).to(wide);
  for (const auto& [a, b, c] : kernels::kNewtonSchulzFactors) {
    const at::Tensor gram = rounded(x.bmm(x.mT()));
    x = rounded(at::baddbmm(x, rounded(at::baddbmm(gram, gram, gram, b, c)), x, a));
  }
  return x;
}

void orthogonalize_batch(const Tensors& batch, c10::ScalarType type) {
  std::map<std::vector<std::int64_t>, Tensors> by_shape;
  for (const at::Tensor& matrix : batch) by_shape[matrix.sizes().vec()].push_back(matrix);
  // Calls `copy` with the matrices of each shape and their place in `padded`, as [count, rows, columns].
  const auto for_each_shape = [&](const at::Tensor& padded, const auto& copy) {
    std::int64_t offset = 0;
    for (const auto& [shape, matrices] : by_shape) {
      const std::int64_t count = std::ssize(matrices), rows = shape[0], columns = matrices[0].numel() / rows;
      const std::int64_t apart = padded.stride(0), lead = padded.stride(1);
      copy(matrices, padded.as_strided({count, rows, columns},
                                       {apart, rows > columns ? 1 : lead, rows > columns ? lead : 1}, offset));
      offset += count * apart;
    }
  };
  const auto [m, n] = padded_sides(batch.front());
  at::Tensor padded = at::zeros({std::ssize(batch), m, n}, batch.front().options().dtype(type));
  for_each_shape(padded,
                 [](const Tensors& matrices, const at::Tensor& place) { place.copy_(at::stack(matrices).flatten(2)); });
  padded = newton_schulz_by_products(std::move(padded)).contiguous();
  for_each_shape(padded, [](const Tensors& matrices, const at::Tensor& place) {
    const at::Tensor dense = at::empty(place.sizes(), matrices[0].options()).copy_(place);
    at::DimVector sizes{place.size(0)};
    sizes.append(matrices[0].sizes().begin(), matrices[0].sizes().end());
    at::_foreach_copy_(matrices, dense.view(sizes).unbind());
  });
}

}  // namespace

MatrixSides::MatrixSides(const at::Tensor& x)
    : shorter(std::min(x.size(0), x.numel() / x.size(0))), longer(x.numel() / shorter) {}

std::vector<std::vector<std::size_t>> matrix_batches(const Tensors& matrices) {
  std::vector<std::vector<std::size_t>> batches;
  std::map<std::pair<std::int64_t, std::int64_t>, std::size_t> open;
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    const auto sides = padded_sides(matrices[i]);
    const std::int64_t most = matrices[i].is_cpu() ? 1 : kMostValuesInBatch / (sides.first * sides.second);
    if (!open.contains(sides) || std::ssize(batches[open[sides]]) >= most) {
      open[sides] = batches.size();
      batches.emplace_back();
    }
    batches[open[sides]].push_back(i);
  }
  return batches;
}

void orthogonalize(const std::vector<Tensors>& batches, c10::ScalarType type) {
  Tensors on_cpu;
  for (const Tensors& batch : batches) {
    if (batch.front().is_cpu()) {
      on_cpu = concatenate(std::move(on_cpu), batch);
    } else {
      orthogonalize_batch(batch, type);
    }
  }
  if (!on_cpu.empty()) orthogonalize_on_cpu(std::move(on_cpu), type == at::kBFloat16);
}

}  // namespace keel::ops
