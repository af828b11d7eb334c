// The original Vision-RWKV, of OpenGVLab: RWKV-4 with Q-shift, in which each channel averages over all tokens.
#include <spdlog/fmt/fmt.h>

#include <cmath>
#include <memory>
#include <optional>
#include <string>

#include "keel/wkv.h"
#include "models/footprints.h"
#include "models/inference.h"
#include "models/registry.h"
#include "models/vrwkv.h"

namespace keel::models::vrwkv4 {
namespace {

namespace init = nn::init;
using at::Tensor;

class SpatialMix {
 public:
  SpatialMix(const nn::Scope& scope, const ModelSettings& model, const init::Ramps& ramps)
      : decay_(scope.parameter("spatial_decay", ((8 * ramps.g.pow(0.7 + (1.3 * ramps.rho))) - 5).flatten())),
        bonus_(scope.parameter("spatial_first", (std::log(0.3) + (0.5 * ((ramps.c + 1).remainder(3) - 1))).flatten())),
        mixes_{scope.parameter("spatial_mix_k", ramps.f.pow(ramps.tau)),
               scope.parameter("spatial_mix_r", ramps.f.pow(0.5 * ramps.tau)),
               scope.parameter("spatial_mix_v", ramps.f.pow(ramps.tau) + (0.3 * ramps.rho))},
        key_(scope / "key", init::constant({model.width, model.width}, 0)),
        value_(scope / "value", init::constant({model.width, model.width}, 0)),
        receptance_(scope / "receptance", init::constant({model.width, model.width}, 0)),
        output_(scope / "output", init::constant({model.width, model.width}, 0)) {
    if (model.key_norm) key_norm_ = nn::make_norm(scope / "key_norm", model.width);
  }

  /// x: [B, T, C]. The decay and the bonus are relative to the number of tokens, so that they suit any image size.
  Tensor operator()(const Tensor& x, Grid grid) const {
    const auto mixed = ops::shift_mixes(x, mixes_, {.grid = grid, .head_size = x.size(2)});
    const Tensor &xk = mixed[0], &xr = mixed[1], &xv = mixed[2];
    const Tensor k = key_(xk), v = value_(xv);
    const Tensor y = wkv4(decay_ / grid.tokens(), bonus_ / grid.tokens(), k, v);
    return output_(ops::wkv4_output(y, receptance_(xr), key_norm_));
  }

 private:
  Tensor decay_, bonus_;
  ops::Tensors mixes_;
  nn::Linear key_, value_, receptance_, output_;
  ops::Norm key_norm_;
};

std::shared_ptr<Backbone> create(ModelSettings model) {
  model.head_size = model.width;  // Q-shift takes its quarters of all channels
  auto made = std::make_shared<BidirectionalVrwkv>(model, BidirectionalVrwkv::make<SpatialMix>,
                                                   model.option<std::int64_t>("head_hidden"));
  // Every linear layer starts as a ViT's does, those that are shared with VRWKV6 too.
  for (const auto& [name, parameter] : parameters_of(*made)) {
    if (parameter.dim() == 2) parameter.detach().normal_(0, init::kVitDeviation);
    if (parameter.dim() == 1 && name.starts_with(made->head_prefix())) parameter.detach().zero_();
  }
  return made;
}

std::optional<SettingProblem> check(const ModelSettings& model) {
  if (model.width % 4 == 0) return check_unread_keys(model);
  return SettingProblem{
      .key = "model.width",
      .cause = fmt::format("is {}, which does not split into the four quarters of Q-shift.", model.width),
      .fix = fmt::format("Use a multiple of 4. Multiples of 32 are fastest, for example: model.width={}",
                         (model.width + 31) / 32 * 32)};
}

std::optional<Architecture::Inferred> infer(NamedTensors& tensors) {
  const bool is_published_large = tensors.contains("head.0.weight");
  auto inferred = BidirectionalVrwkv::infer(tensors, "att.spatial_first");
  if (!inferred) return std::nullopt;
  ModelSettings& model = inferred->model;
  model.options["head_hidden"] = std::to_string(size_of(tensors, "classifier.0.weight", 0));
  // VRWKV-L kept the position table of its pretraining when it was fine-tuned on ImageNet-1k.
  if (is_published_large && model.classes == 1000 && model.image_size == ImageSize{192, 192}) {
    model.image_size = {384, 384};
    inferred->assumptions.emplace_back("model.image_size=384");
  }
  return inferred;
}

const bool kRegistered = register_backbone({
    .name = "vrwkv4",
    .create = create,
    .check = check,
    .infer = infer,
    .operators = {"wkv4"},
    .footprint = vrwkv4_footprint,
    .options = {{"head_hidden",
                 std::int64_t{0},
                 "Width of a tanh layer in the classifier, or 0 for none",
                 {.min = 0, .max = 65536}}},
});

}  // namespace
}  // namespace keel::models::vrwkv4
