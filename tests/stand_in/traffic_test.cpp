// The bytes that a layer's own kernels move, by the emulator's count. docs/performance.md has the figures.
#include "config/config.h"
#include "core/compute.h"
#include "models/registry.h"
#include "support/models.h"
#include "support/stand_in/stand_in.h"

namespace keel::test {
namespace {

/// Forward and backward, in bf16 tensors of the tokens. Two images on the stand-in's two multiprocessors give a block
/// as many rows as 132 do on an H100, so the parameters weigh as much.
double traffic_of_vrwkv7_tiny(std::int64_t depth, bool keeps_activations) {
  constexpr std::int64_t kImages = 2;
  const c10::Device device(stand_in::kType, 0);
  ModelSettings settings = config::Config("vrwkv7_tiny", {}).settings().model;
  settings.depth = depth;
  const auto model = scrambled_model(settings);
  model->to(device);
  model->keep_activations(keeps_activations ? depth : 0);
  const std::int64_t before = stand_in::counts.kernel_bytes;
  const at::Tensor logits = [&] {
    const Autocast autocast({.device = device, .precision = at::kBFloat16});
    return model->forward({.images = chirp({kImages, 3, 224, 224}, 0).to(device)});
  }();
  logits.sum().backward();
  stand_in::synchronize();
  return static_cast<double>(stand_in::counts.kernel_bytes - before) / (kImages * 196 * 192 * 2);
}

// The first layer has no value residual, and the second stands for all the others.
TEST(Traffic, OfAVrwkv7TinyLayerIsAsDocumented) {
  const auto of_a_layer = [](bool keeps) {
    return traffic_of_vrwkv7_tiny(2, keeps) - traffic_of_vrwkv7_tiny(1, keeps);
  };
  EXPECT_NEAR(of_a_layer(true), 214, 0.5);
  EXPECT_NEAR(of_a_layer(false), 280, 0.5);
}

}  // namespace
}  // namespace keel::test
