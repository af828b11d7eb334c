// WKV for a GPU on which none of its kernels works: the CPU's kernels, in fp32, between copies.
#include <algorithm>
#include <limits>
#include <tuple>

#include "core/progress.h"
#include "ops/scans/wkv_backend.h"
#include "ops/scans/wkv_example.h"

namespace keel::ops {
namespace {

Tensors copies_on_cpu(at::TensorList tensors) {
  Tensors copies(tensors.size());
  std::ranges::transform(tensors, copies.begin(), [](const at::Tensor& x) { return x.cpu().to(at::kFloat); });
  return copies;
}

}  // namespace

WkvPass wkv_through_cpu(int version, kernels::Sequences shape, at::TensorList inputs) {
  shape.element = kernels::Element::kFloat32;
  const WkvPass pass = wkv_on_cpu(version, shape, copies_on_cpu(inputs));
  return {.y = pass.y.to(inputs[0].options()),
          .saved = concatenate(inputs.vec(), at::TensorList(pass.saved).slice(inputs.size())),
          .backward = [backward = pass.backward](at::TensorList saved, const at::Tensor& grad_y) {
            Tensors grads = backward(copies_on_cpu(saved), copies_on_cpu(grad_y).front());
            for (std::size_t i = 0; i < grads.size(); ++i) grads[i] = grads[i].to(saved[i].options());
            return grads;
          }};
}

double cpu_wkv_seconds(int version, std::int64_t head_size) {
  constexpr std::int64_t kTokens = 196, kRounds = 5;
  const WkvExample example = WkvExample::random(version, {1, kTokens, 1, head_size});
  double least = std::numeric_limits<double>::infinity();
  for (int round = 0; round < kRounds; ++round) {
    const Stopwatch clock;
    const WkvPass pass = wkv_on_cpu(version, sequences_of(example.grad_y), example.inputs);
    std::ignore = pass.backward(pass.saved, example.grad_y);
    least = std::min(least, clock.seconds());
  }
  return least / kTokens;
}

}  // namespace keel::ops
