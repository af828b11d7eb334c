// The whole `keel` program, with one more backbone: model.arch=convnet.
#include <keel/backbone.h>
#include <keel/cli.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

namespace {

namespace nn = torch::nn;

/// Patches, then residual 3 x 3 convolutions, then the mean over the image.
class ConvNet final : public keel::Backbone {
 public:
  explicit ConvNet(const keel::ModelSettings& model)
      : patches_(register_module(
            "patches", nn::Conv2d(nn::Conv2dOptions(3, model.width, model.patch_size).stride(model.patch_size)))),
        head_(register_module("head", nn::Linear(model.width, model.classes.value_or(1)))) {
    for (std::int64_t layer = 0; layer < model.depth; ++layer) {
      const std::string index = std::to_string(layer);
      // Not a batch norm: an image's result must not depend on the others in its micro-batch.
      layers_.push_back({.norm = register_module("norm" + index, nn::GroupNorm(1, model.width)),
                         .mix = register_module(
                             "mix" + index, nn::Conv2d(nn::Conv2dOptions(model.width, model.width, 3).padding(1)))});
    }
  }

  at::Tensor embed(const Input& input) override {
    at::Tensor x = patches_(input.images);  // [B, C, rows, columns]
    for (Layer& layer : layers_) x = x + at::gelu(layer.mix(layer.norm(x)));
    return x.mean({2, 3});
  }

  at::Tensor classify(const at::Tensor& embedding) override { return head_(embedding); }

  [[nodiscard]] std::string head_prefix() const override { return "head."; }

 private:
  struct Layer {
    nn::GroupNorm norm;
    nn::Conv2d mix;
  };

  nn::Conv2d patches_;
  nn::Linear head_;
  std::vector<Layer> layers_;
};

const bool kRegistered = keel::register_backbone({
    .name = "convnet",
    .create = [](const keel::ModelSettings& model) { return std::make_shared<ConvNet>(model); },
});

}  // namespace

int main(int argc, char** argv) { return keel::run_command_line(argc, argv); }
