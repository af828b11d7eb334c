// Sums over all the tokens of a micro-batch, as the gradients of weights and biases are.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/mm.h>

#include <algorithm>

#include "ops/accelerator.h"
#include "ops/copies.h"
#include "ops/linear/matrix_product.h"
#include "ops/tensors.h"

namespace keel::ops {
namespace {

/// Whether LibTorch has an fp32 result for operands of that type. Keel's commands meet neither of its exceptions.
bool can_widen(const Gpu& gpu, c10::ScalarType type) {
  if (type == at::kBFloat16) return gpu.has_bf16();
  return type == at::kHalf && !at::globalContext().allowFP16AccumulationCuBLAS();
}

at::Tensor in_one_piece(const Gpu& gpu, const at::Tensor& a, const at::Tensor& b) {
  if (!can_widen(gpu, a.scalar_type())) return matrix_product(a.mT(), b);
  return a.dim() == 2 ? at::mm(a.t(), b, at::kFloat) : at::bmm(a.mT(), b, at::kFloat);
}

/// Cuts the rows of two stacks so that each multiprocessor gets two tiles of the results, unless that makes the slabs
/// short. A count that leaves no rows over is preferred, since it saves launches.
std::int64_t count_slabs(const Gpu& gpu, const at::Tensor& a, const at::Tensor& b) {
  constexpr std::int64_t kHighestLowRank = 160, kTile = 64, kLeastRows = 512;
  const bool would_round = c10::isReducedFloatingType(a.scalar_type()) && !can_widen(gpu, a.scalar_type());
  if (would_round || std::min(a.size(2), b.size(2)) > kHighestLowRank) return 1;
  const auto tiles_along = [](const at::Tensor& x) { return (x.size(2) + kTile - 1) / kTile; };
  const std::int64_t rows = a.size(1), tiles = std::max<std::int64_t>(a.size(0) * tiles_along(a) * tiles_along(b), 1);
  const std::int64_t most = std::min(std::int64_t{2} * gpu.multiprocessors / tiles, rows / kLeastRows);
  for (std::int64_t slabs = most; slabs > 1 && 2 * slabs > most; --slabs) {
    if (rows % slabs == 0) return slabs;
  }
  return std::max<std::int64_t>(most, 1);
}

/// One batched product for all slabs of all members, then LibTorch's sum, whose order follows from the shape.
at::Tensor in_slabs(const Gpu& gpu, const at::Tensor& a, const at::Tensor& b, std::int64_t slabs) {
  const std::int64_t members = a.size(0), each = a.size(1) / slabs, covered = each * slabs;
  const auto cut = [&](const at::Tensor& x) { return x.narrow(1, 0, covered).reshape({members * slabs, each, -1}); };
  at::Tensor sum = in_one_piece(gpu, cut(a), cut(b)).unflatten(0, {members, slabs}).sum(1);
  if (covered < a.size(1)) sum.add_(in_one_piece(gpu, a.slice(1, covered), b.slice(1, covered)));
  return sum;
}

/// In fp32, with a block of columns for each thread. For such a result, LibTorch would first copy all of x.
at::Tensor sum_by_copies(const at::Tensor& x) {
  constexpr std::int64_t kMultiple = 32;
  const std::int64_t columns = x.size(1), each = ((columns - 1) / (kMultiple * at::get_num_threads()) + 1) * kMultiple;
  at::Tensor sum = x.new_empty({columns}, at::kFloat);
  std::vector<Copy> blocks;
  for (std::int64_t first = 0; first < columns; first += each) {
    blocks.push_back({.from = x.slice(1, first, first + each), .to = sum.slice(0, first, first + each)});
  }
  run_copies(blocks);
  return sum;
}

}  // namespace

at::Tensor product_over_rows(const at::Tensor& a, const at::Tensor& b) {
  const Gpu* gpu = find_gpu(a.device());
  if (gpu == nullptr) return matrix_product(a.mT(), b);
  const at::Tensor left = a.dim() == 2 ? a.unsqueeze(0) : a, right = b.dim() == 2 ? b.unsqueeze(0) : b;
  const std::int64_t slabs = count_slabs(*gpu, left, right);
  if (slabs == 1) return in_one_piece(*gpu, a, b);
  if (a.dim() == 2) return in_slabs(*gpu, left, right, slabs).squeeze(0);
  if (a.size(1) % slabs == 0) return in_slabs(*gpu, a, b, slabs);
  // With rows left over, the slabs of a stack lie at uneven distances, and a single product would copy them all.
  Tensors sums(a.size(0));
  for (std::int64_t i = 0; i < a.size(0); ++i) {
    const at::Tensor one = a.narrow(0, i, 1), other = b.narrow(0, i, 1);
    sums[i] = in_slabs(*gpu, one, other, count_slabs(*gpu, one, other));
  }
  return at::cat(sums);
}

at::Tensor sum_over_rows(const at::Tensor& x) {
  if (x.is_cpu() && x.scalar_type() == at::kBFloat16) return sum_by_copies(x);
  const bool widens = !x.is_cpu() && c10::isReducedFloatingType(x.scalar_type());
  return x.sum(0, /*keepdim=*/false, widens ? at::kFloat : x.scalar_type());
}

}  // namespace keel::ops
