#include "ops/scans/wkv_example.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>

namespace keel::ops {

WkvExample WkvExample::random(int version, at::IntArrayRef shape) {
  const at::Generator generator = at::detail::createCPUGenerator(version);
  const auto normal = [&](at::IntArrayRef sizes) { return at::empty(sizes).normal_(0, 1, generator); };
  const auto uniform = [&](double low, double high) { return at::empty(shape).uniform_(low, high, generator); };
  const at::Tensor r = normal(shape), k = normal(shape), v = normal(shape), w = uniform(-6, -0.5);
  if (version == 6) return {.inputs = {r, k, v, w, normal(shape.slice(2))}, .grad_y = normal(shape)};
  const at::Tensor key = normal(shape);
  const at::Tensor kappa = key / key.norm(2, {-1}, /*keepdim=*/true);
  return {.inputs = {r, w, k, v, -kappa, kappa * uniform(0, 1)}, .grad_y = normal(shape)};
}

WkvExample WkvExample::to(c10::Device device, c10::ScalarType type, std::int64_t copies) const {
  const auto moved = [&](const at::Tensor& x) {
    if (x.dim() == 2) return x.to(device, type == at::kDouble ? type : at::kFloat);
    return x.to(device, type).repeat({copies, 1, 1, 1});
  };
  WkvExample example{.grad_y = moved(grad_y)};
  for (const at::Tensor& input : inputs) example.inputs.push_back(moved(input));
  return example;
}

}  // namespace keel::ops
