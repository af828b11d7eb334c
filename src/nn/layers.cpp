#include "nn/layers.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/tensor.h>
#include <torch/nn/module.h>

#include <cmath>
#include <vector>

#include "core/device.h"
#include "core/random.h"
#include "nn/init.h"

namespace keel::nn {

Scope Scope::operator/(const std::string& name) const {
  const auto children = module_->named_children();
  if (const auto* child = children.find(name)) return Scope(**child);
  return Scope(*module_->register_module(name, std::make_shared<torch::nn::Module>(name)));
}

at::Tensor Scope::parameter(const std::string& name, const at::Tensor& initial) const {
  return module_->register_parameter(name, initial.to(at::kFloat).clone(at::MemoryFormat::Contiguous));
}

Linear::Linear(const Scope& scope, const at::Tensor& weight, const at::Tensor& bias)
    : weight_(scope.parameter("weight", weight)), bias_(bias.defined() ? scope.parameter("bias", bias) : bias) {}

Linear default_linear(const Scope& scope, std::int64_t inputs, std::int64_t outputs) {
  const at::Tensor weight = init::by_fan_in({outputs, inputs});
  return {scope, weight, init::uniform({outputs}, 1 / std::sqrt(inputs))};
}

LowRank::LowRank(const Scope& scope, const std::string& name, const at::Tensor& w1, const at::Tensor& w2)
    : w1_(scope.parameter(name + "_w1", w1)), w2_(scope.parameter(name + "_w2", w2)) {}

ops::Norm make_norm(const Scope& scope, std::int64_t width, double eps) {
  return {.weight = scope.parameter("weight", init::constant({width}, 1)),
          .bias = scope.parameter("bias", init::constant({width}, 0)),
          .eps = eps};
}

at::Tensor norm_stream(const at::Tensor& x, const ops::Norm& norm) {
  return at::layer_norm(x.type_as(norm.weight), norm.weight.sizes(), norm.weight, norm.bias, norm.eps);
}

DropPath::DropPath(const at::Tensor& seeds, Rate rate, std::int64_t depth, at::Device device) : is_even_(rate.is_even) {
  if (!seeds.defined() || rate.last == 0) return;
  const at::Tensor scales = at::empty({depth, 2, seeds.size(0)}, at::kFloat);
  auto scale = scales.accessor<float, 3>();
  const auto seed = seeds.accessor<std::int64_t, 1>();
  for (std::int64_t image = 0; image < seeds.size(0); ++image) {
    Random random(Purpose::kDropPath, seed[image]);
    for (std::int64_t layer = 0; layer < depth; ++layer) {
      const double chance = rate.last * (is_even_ ? 1 : init::depth_fraction(layer, depth));
      for (const int branch : {0, 1}) {
        scale[layer][branch][image] = random.chance(chance) ? 0.0F : static_cast<float>(1 / (1 - chance));
      }
    }
  }
  scales_ = send(scales, device);
}

at::Tensor DropPath::scales(std::int64_t layer, Branch which) const {
  return scales_.defined() && (is_even_ || layer > 0) ? scales_[layer][static_cast<std::int64_t>(which)] : at::Tensor();
}

// A GPU's layers are limited by memory, so there the copies would cost what they save.
at::Tensor DropPath::unless_dropped(std::int64_t layer, Branch which, const at::Tensor& x,
                                    c10::function_ref<at::Tensor(const at::Tensor&)> branch) const {
  constexpr std::int64_t kMostImagesPerDrop = 24;  // beyond which the CPU's copies do that too
  const at::Tensor factors = scales(layer, which);
  if (!factors.defined() || !factors.is_cpu()) return branch(x);
  const auto factor = factors.accessor<float, 1>();
  std::vector<std::int64_t> kept, places(x.size(0));
  for (std::int64_t image = 0; image < x.size(0); ++image) {
    if (factor[image] == 0) continue;
    places[image] = std::ssize(kept);
    kept.push_back(image);
  }
  if (kept.empty()) kept.push_back(0);  // each parameter needs its gradient, though it is zero
  if ((x.size(0) - std::ssize(kept)) * kMostImagesPerDrop < x.size(0)) return branch(x);
  return branch(x.index_select(0, at::tensor(kept))).index_select(0, at::tensor(places));
}

}  // namespace keel::nn
