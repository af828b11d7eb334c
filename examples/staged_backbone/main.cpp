// The whole `keel` program, with a backbone that has stages, settings and an operator of its own: model.arch=scannet.
#include <keel/backbone.h>
#include <keel/cli.h>
#include <keel/operator.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include <numeric>
#include <regex>
#include <utility>

namespace {

namespace nn = torch::nn;
using Depths = std::vector<std::int64_t>;

/// Each stage has twice the width and twice the stride of the one before.
std::vector<keel::Stage> stages_of(const keel::ModelSettings& model) {
  std::vector<keel::Stage> stages;
  for (const std::int64_t layers : model.option<Depths>("depths")) {
    stages.push_back({layers, model.width << stages.size(), model.patch_size << stages.size()});
  }
  return stages;
}

/// Mixes the tokens with the operator of moving_average.cpp, and then the channels.
class Block final : public nn::Module {
 public:
  Block(std::int64_t width, bool both_ways)
      : both_ways_(both_ways),
        decay_(register_parameter("decay", at::linspace(-2, 2, width))),
        norm_(register_module("norm", nn::LayerNorm(nn::LayerNormOptions({width})))),
        mix_(register_module("mix", nn::Linear(width, width))) {}

  /// x: [B, T, C]
  at::Tensor forward(const at::Tensor& x) {
    const at::Tensor normed = norm_(x), decay = decay_.sigmoid();
    at::Tensor mixed = keel::run_operator("moving_average", {normed, decay});
    if (both_ways_) mixed = mixed + keel::run_operator("moving_average", {normed.flip(1), decay}).flip(1);
    return x + at::gelu(mix_(mixed));
  }

 private:
  bool both_ways_;
  at::Tensor decay_;
  nn::LayerNorm norm_;
  nn::Linear mix_;
};

/// A strided convolution, which makes the stage's grid, and then its blocks.
class Stage final : public nn::Module {
 public:
  Stage(const keel::Stage& before, const keel::Stage& own, bool both_ways)
      : down_(register_module("down", nn::Conv2d(nn::Conv2dOptions(before.width, own.width, own.stride / before.stride)
                                                     .stride(own.stride / before.stride)))) {
    for (std::int64_t i = 0; i < own.layers; ++i) {
      blocks_.push_back(register_module("block" + std::to_string(i), std::make_shared<Block>(own.width, both_ways)));
    }
  }

  /// input: [B, C, rows, columns]. `masks` [B, rows, columns] may have a row and a column for pixels that are dropped.
  at::Tensor forward(const at::Tensor& input, const at::Tensor& masks, const at::Tensor& mask_token) {
    const at::Tensor grid = down_(input);
    at::Tensor x = grid.flatten(2).transpose(1, 2);
    if (masks.defined()) {
      x = at::where(masks.slice(1, 0, grid.size(2)).slice(2, 0, grid.size(3)).flatten(1).unsqueeze(2), mask_token, x);
    }
    for (const auto& block : blocks_) x = block->forward(x);
    return x.transpose(1, 2).reshape(grid.sizes());
  }

 private:
  nn::Conv2d down_;
  std::vector<std::shared_ptr<Block>> blocks_;
};

class ScanNet final : public keel::Backbone {
 public:
  explicit ScanNet(const keel::ModelSettings& model) : patch_size_(model.patch_size) {
    keel::Stage before{.width = 3, .stride = 1};  // the image
    for (const keel::Stage& stage : stages_of(model)) {
      stages_.push_back(register_module("stage" + std::to_string(stages_.size()),
                                        std::make_shared<Stage>(before, stage, model.option<bool>("both_ways"))));
      before = stage;
    }
    head_ = register_module("head", nn::Linear(before.width, model.classes.value_or(1)));
  }

  at::Tensor embed(const Input& input) override { return features(input).mean({2, 3}); }

  std::vector<Tokens> tokens(const Input& input, std::int64_t /*layers*/) override {
    const at::Tensor x = features(input);
    return {{.summary = x.mean({2, 3}), .patches = x.flatten(2).transpose(1, 2)}};
  }

  at::Tensor classify(const at::Tensor& embedding) override { return head_(embedding); }

  [[nodiscard]] std::string head_prefix() const override { return "head."; }

 private:
  /// The last stage's [B, C, rows, columns]. Masks hide patches of the first.
  at::Tensor features(const Input& input) {
    const std::int64_t rows = (input.images.size(2) + patch_size_ - 1) / patch_size_;
    at::Tensor x = input.images, masks = input.masks.defined() ? input.masks.unflatten(1, {rows, -1}) : at::Tensor();
    for (const auto& stage : stages_) x = stage->forward(x, std::exchange(masks, {}), input.mask_token);
    return x;
  }

  std::int64_t patch_size_;
  std::vector<std::shared_ptr<Stage>> stages_;
  nn::Linear head_{nullptr};
};

/// A stage's convolution counts with the layer before it, so that of the first stage is the stem.
std::int64_t layer_of(const keel::ModelSettings& model, const std::string& parameter) {
  std::smatch match;
  if (!std::regex_search(parameter, match, std::regex(R"(^stage(\d+)\.(?:block(\d+))?)"))) return keel::kHeadLayer;
  const auto depths = model.option<Depths>("depths");
  const std::int64_t first = std::reduce(depths.begin(), depths.begin() + std::stoi(match[1]));
  return match[2].matched ? first + std::stoi(match[2]) : first - 1;
}

std::optional<keel::SettingProblem> check(const keel::ModelSettings& model) {
  if (const std::size_t count = model.option<Depths>("depths").size(); count < 1 || count > 4) {
    return keel::SettingProblem{"model.depths", "must list 1 to 4 stages.", "Write it as in model.depths=2,2."};
  }
  const std::int64_t stride = stages_of(model).back().stride;
  if (std::min(model.image_size.height, model.image_size.width) >= stride) return std::nullopt;
  return keel::SettingProblem{"model.image_size", "is smaller than a token of the last stage.",
                              "Use at least " + std::to_string(stride) + " pixels, or fewer stages."};
}

const bool kRegistered = keel::register_backbone({
    .name = "scannet",
    .create = [](const keel::ModelSettings& model) { return std::make_shared<ScanNet>(model); },
    .check = check,
    .operators = {"moving_average"},
    .options = {{"depths", Depths{2, 2}, "Layers in each stage", {.min = 1, .max = 64}},
                {"both_ways", true, "Also scan from the last token to the first"}},
    .stages = stages_of,
    .layer_of = layer_of,
});

}  // namespace

int main(int argc, char** argv) { return keel::run_command_line(argc, argv); }
