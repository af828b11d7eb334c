#include "weights/pretrained.h"

#include <cmath>

#include "config/stored.h"
#include "models/registry.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"
#include "weights/families/imagenet.h"

namespace keel::test {
namespace {

using weights::Pretrained;
using Head = Pretrained::Head;

NamedTensors bare_weights(const std::string& arch) {
  return models::parameters_of(*scrambled_model(small_settings(arch)));
}

TEST(Pretrained, ResizesPositionsAsTheModelWouldInEachPass) {
  for (const std::string& arch : kVariants) {
    for (const ImageSize size : {ImageSize{.height = 8, .width = 24}, ImageSize{.height = 24, .width = 24}}) {
      ModelSettings settings = variant_settings(arch);
      const auto original = scrambled_model(settings);
      if (!models::parameters_of(*original).contains("pos_embed")) continue;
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

TEST(Pretrained, MovesTheFinalNormAndSparesTheMaskTokenForAnotherWayToTrain) {
  ModelSettings settings = variant_settings("mae");
  settings.mask_token = true;
  const auto model = create_backbone(settings);
  const Pretrained weights({.tensors = bare_weights("vit")});
  EXPECT_THAT(error_of([&] { weights.load_into(*model, Head::kLoad); }), says("lacks fc_norm"));
  EXPECT_THAT(log_of([&] { weights.load_into(*model, Head::kKeepNew); }), says("fc_norm", "no mask_token"));
  EXPECT_TRUE(models::parameters_of(*model).at("fc_norm.bias").equal(weights.weights().tensors.at("norm.bias")));
}

std::vector<std::string> english_names() {
  std::vector<std::string> names(1000, "thing");
  names[0] = "tench, Tinca tinca";
  names[340] = "zebra";
  names[999] = "toilet tissue";
  return names;
}

TEST(Pretrained, HasAHeadForImageNetsFoldersOnlyIfItsClassesAreImageNets) {
  const auto named = [](const std::vector<std::string>& names) {
    return Pretrained({.settings = config::to_stored({.model = {.classes = 1000}}), .class_names = names});
  };
  const std::vector<std::string>& ids = weights::imagenet_ids();
  std::vector<std::string> other_ids = ids;
  other_ids.back() = "n15075142";
  for (const auto& names : {english_names(), ids, {}}) {
    EXPECT_TRUE(named(names).has_head_for(ids, 1000));
    EXPECT_FALSE(named(names).has_head_for(other_ids, 1000));
    EXPECT_FALSE(named(names).has_head_for({ids.begin(), ids.begin() + 200}, 200));
  }
  EXPECT_FALSE(named(std::vector<std::string>(1000, "place")).has_head_for(ids, 1000));
  EXPECT_TRUE(named(english_names()).has_head_for(english_names(), 1000));
}

TEST(Pretrained, OfImageNetMeetsSomeOfItsFoldersByIdOrByName) {
  const TempFolder folder;
  const auto label_of = [&](const std::string& name, const std::vector<std::string>& names) {
    folder.write(fs::path(name) / "val" / name / "0.pgm", "P5 1 1 255 x");
    const config::Config config({}, {"data.root=" + (folder / name).string(), "model.classes=1000"});
    return weights::open_for_weights(config, names, "").images->label(0);
  };
  EXPECT_EQ(label_of("n02391049", {}), 340);
  EXPECT_EQ(label_of("n02391049", english_names()), 340);
  EXPECT_EQ(label_of("zebra", english_names()), 340);
  EXPECT_THAT(error_of([&] { label_of("n00000001", {}); }), says("does not have", "n00000001"));
  EXPECT_THAT(error_of([&] { label_of("n02391049", std::vector<std::string>(1000, "place")); }), says("does not have"));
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
