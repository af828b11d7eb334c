#include "support/models.h"

#include <ATen/ops/arange.h>
#include <c10/util/accumulate.h>

#include <cmath>
#include <numeric>

#include "models/registry.h"
#include "support/tensors.h"
#include "train/pretrained.h"

namespace keel::test {

ModelSettings small_settings(const std::string& arch) {
  return {
      .arch = arch, .image_size = {.height = 16, .width = 16}, .patch_size = 4, .width = 64, .depth = 4, .classes = 5};
}

at::Tensor chirp(at::IntArrayRef shape, double phase) {
  return at::arange(c10::multiply_integers(shape), at::kDouble)
      .square()
      .mul(0.7)
      .add(phase)
      .sin()
      .view(shape)
      .to(at::kFloat);
}

std::shared_ptr<Backbone> scrambled_model(const ModelSettings& settings) {
  auto model = create_backbone(settings);
  for (const auto& [name, parameter] : models::parameters_of(*model)) {
    const double scale = parameter.numel() > 128 ? std::sqrt(settings.width) : 1;
    parameter.detach().copy_(chirp(parameter.sizes(), std::accumulate(name.begin(), name.end(), 0)).div(scale));
  }
  return model;
}

// The weights are bare, so this also tests what is inferred from them.
GoldenModel::GoldenModel(const std::string& name) : expected(read_tensors(folder(name) / "case.safetensors")) {
  const train::Pretrained weights(read_weights(folder(name) / "weights.safetensors"));
  config::Config config({}, {name == "vit" ? "model.head_size=16" : "model.drop_path=0"});
  weights.pass_settings_to(config);
  config.resolve_classes(weights.classes().value_or(0));
  model = create_backbone(config.settings().model);
  weights.load_into(*model, train::Pretrained::Head::kLoad);
}

}  // namespace keel::test
