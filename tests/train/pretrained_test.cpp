#include "train/pretrained.h"

#include <cmath>

#include "config/stored.h"
#include "models/registry.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using train::Pretrained;
using Head = Pretrained::Head;

NamedTensors bare_weights(const std::string& arch) {
  return models::parameters_of(*scrambled_model(small_settings(arch)));
}

TEST(Pretrained, ResizesPositionsAsTheModelWouldInEachPass) {
  for (const std::string& arch : kArchitectures) {
    for (const ImageSize size : {ImageSize{.height = 8, .width = 24}, ImageSize{.height = 24, .width = 24}}) {
      ModelSettings settings = small_settings(arch);
      const auto original = scrambled_model(settings);
      settings.image_size = size;
      const auto resized = create_backbone(settings);
      const Pretrained weights({.tensors = models::parameters_of(*original)});
      EXPECT_THAT(log_of([&] { weights.load_into(*resized, Head::kLoad); }), says("resized pos_embed", "16 x 16"))
          << arch;
      const Backbone::Input input{.images = random_tensor({1, 3, size.height, size.width}, 1)};
      EXPECT_TRUE(is_near(resized->forward(input), original->forward(input), 1e-6)) << arch;
    }
  }
}

TEST(Pretrained, ResizesAnEqualNumberOfPositionsOnlyIfTheWeightsStateTheirGrid) {
  ModelSettings settings = small_settings("vit");
  const NamedTensors tensors = models::parameters_of(*scrambled_model(settings));
  const std::string stored = config::to_stored({.model = settings});
  settings.image_size = {.height = 8, .width = 32};
  const auto model = create_backbone(settings);
  const at::Tensor positions = models::parameters_of(*model).at("pos_embed");
  Pretrained({.tensors = tensors}).load_into(*model, Head::kLoad);
  EXPECT_TRUE(positions.equal(tensors.at("pos_embed")));
  Pretrained({.tensors = tensors, .settings = stored}).load_into(*model, Head::kLoad);
  EXPECT_FALSE(positions.equal(tensors.at("pos_embed")));
}

TEST(Pretrained, KeepsANewHeadOnlyWhenAskedTo) {
  ModelSettings settings = small_settings("vrwkv7");
  settings.classes = 3;
  const auto model = create_backbone(settings);
  const Pretrained weights({.tensors = bare_weights("vrwkv7")});
  EXPECT_THAT(error_of([&] { weights.load_into(*model, Head::kLoad); }), says("classifier.1.bias is [5], not [3]"));
  weights.load_into(*model, Head::kKeepNew);
  EXPECT_TRUE(is_near(models::parameters_of(*model).at("pos_embed"), weights.weights().tensors.at("pos_embed"), 0));
}

TEST(Pretrained, NeverLeavesAPartOfTheModelFreshInSilence) {
  NamedTensors tensors = bare_weights("vrwkv6");
  tensors.erase("layers.2.ffn.key.weight");
  const auto model = create_backbone(small_settings("vrwkv6"));
  EXPECT_THAT(error_of([&] { Pretrained({.tensors = tensors}).load_into(*model, Head::kLoad); }),
              says("lacks layers.2.ffn.key.weight"));
  EXPECT_THAT(error_of([] { Pretrained({.tensors = {{"conv1.weight", random_tensor({2}, 1)}}}); }),
              says("not those of any known backbone"));
}

TEST(Pretrained, RefusesWeightsThatAreNotFinite) {
  const NamedTensors tensors = bare_weights("vit");
  tensors.at("norm.bias").detach().fill_(NAN);
  EXPECT_THAT(error_of([&] { Pretrained({.tensors = tensors}); }), says("norm.bias", "NaN"));
}

}  // namespace
}  // namespace keel::test
