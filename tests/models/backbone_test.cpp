// What holds for every backbone.
#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>

#include "core/compute.h"
#include "models/registry.h"
#include "models/stages.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using EachBackbone = testing::TestWithParam<std::string>;

NamedTensors trained_parameters(const Backbone& model) {
  NamedTensors parameters = models::parameters_of(model);
  std::erase_if(parameters, [](const auto& item) { return !item.second.requires_grad(); });
  return parameters;
}

TEST_P(EachBackbone, TakesAnyImageSizeAtAnyDepthAndUsesEveryParameter) {
  for (const std::int64_t depth : {1, 5}) {
    ModelSettings settings = variant_settings(GetParam());
    settings.depth = depth;
    settings.image_size = {.height = 12, .width = 18};
    for (const auto& [height, width] : {std::pair{12, 18}, {3, 2}, {4, 30}, {25, 9}}) {
      const auto model = create_backbone(settings);
      const at::Tensor logits = model->forward({.images = random_tensor({2, 3, height, width}, 1)});
      ASSERT_EQ(logits.sizes(), at::IntArrayRef({2, 5}));
      logits.square().sum().backward();
      for (const auto& [name, parameter] : trained_parameters(*model)) {
        ASSERT_TRUE(parameter.grad().defined() && parameter.grad().isfinite().all().item<bool>()) << name;
      }
    }
  }
}

TEST_P(EachBackbone, StaysFiniteWhenFreshOnAnImageOfZeros) {
  const auto model = create_backbone(variant_settings(GetParam()));
  model->forward({.images = at::zeros({1, 3, 16, 16})}).logsumexp(1).sum().backward();
  for (const auto& [name, parameter] : trained_parameters(*model)) {
    EXPECT_TRUE(parameter.grad().isfinite().all().item<bool>()) << name;
  }
}

TEST_P(EachBackbone, TreatsEachImageOnItsOwnWithDropPathToo) {
  ModelSettings settings = variant_settings(GetParam());
  settings.drop_path = 0.6;
  const auto model = scrambled_model(settings);
  const at::Tensor images = random_tensor({4, 3, 16, 16}, 1);
  const at::Tensor seeds = at::arange(4);
  const at::Tensor together = model->forward({.images = images, .seeds = seeds});
  EXPECT_TRUE(
      is_near(model->forward({.images = images.slice(0, 3), .seeds = seeds.slice(0, 3)}), together.slice(0, 3), 1e-5));
  EXPECT_GT(relative_error(together, model->forward({.images = images})), 1e-2);
}

TEST_P(EachBackbone, HasTheSameBitsWhateverItsLayersKeep) {
  ModelSettings settings = variant_settings(GetParam());
  settings.drop_path = 0.6;
  for (const c10::ScalarType precision : {at::kFloat, at::kBFloat16}) {
    const auto gradients = [&](std::int64_t recomputed, std::int64_t keeping) {
      auto model = scrambled_model(settings);
      model->recompute_layers(recomputed);
      model->keep_activations(keeping);
      NamedTensors results = trained_parameters(*model);
      const at::Tensor logits = [&] {
        const Autocast autocast({.precision = precision});
        return model->forward({.images = random_tensor({4, 3, 16, 16}, 1), .seeds = at::arange(4)});
      }();
      model.reset();  // backward must not need it
      logits.sin().sum().backward();
      for (auto& [name, tensor] : results) tensor = tensor.grad();
      return results;
    };
    const NamedTensors usual = gradients(0, 0);
    for (const auto& [recomputed, keeping] : {std::pair{1, 0}, {4, 0}, {0, 4}, {1, 2}}) {
      EXPECT_TRUE(same_bits(gradients(recomputed, keeping), usual)) << recomputed << ' ' << keeping;
    }
  }
}

TEST_P(EachBackbone, HasGradientsThatMatchFiniteDifferences) {
  const auto model = scrambled_model(variant_settings(GetParam()));
  model->to(at::kDouble);
  const at::Tensor images = random_tensor({1, 3, 8, 12}, 1).to(at::kDouble);
  const auto loss = [&] { return model->forward({.images = images}).sin().sum(); };
  loss().backward();

  constexpr double kStep = 1e-7;
  const c10::NoGradGuard no_grad;
  for (const auto& [name, parameter] : trained_parameters(*model)) {
    const at::Tensor direction = random_tensor(parameter.sizes(), 2);
    const auto loss_after = [&, &values = parameter](double step) {
      values.add_(direction, step);
      return loss().item<double>();
    };
    const double above = loss_after(kStep);
    const double slope = (above - loss_after(-2 * kStep)) / (2 * kStep);
    parameter.add_(direction, kStep);
    EXPECT_NEAR(parameter.grad().mul(direction).sum().item<double>(), slope, 1e-6 * (1 + std::abs(slope))) << name;
  }
}

TEST_P(EachBackbone, FollowsFp32UnderBf16Autocast) {
  const auto model = scrambled_model(variant_settings(GetParam()));
  const at::Tensor images = random_tensor({4, 3, 16, 16}, 1);
  const at::Tensor exact = model->forward({.images = images});
  const Autocast autocast({.precision = at::kBFloat16});
  const at::Tensor rounded = model->forward({.images = images});
  EXPECT_EQ(rounded.scalar_type(), at::kBFloat16);
  EXPECT_TRUE(is_near(rounded, exact, 5e-2));  // some hundred roundings of 2^-9 each
}

TEST_P(EachBackbone, RunsInBf16WhenItsWeightsAre) {
  const auto model = scrambled_model(variant_settings(GetParam()));
  const at::Tensor images = random_tensor({4, 3, 16, 16}, 1), exact = model->embed({.images = images});
  model->to(at::kBFloat16);
  const at::Tensor rounded = model->embed({.images = images.to(at::kBFloat16)});
  EXPECT_EQ(rounded.scalar_type(), at::kBFloat16);
  EXPECT_TRUE(is_near(rounded, exact, 5e-2));
  rounded.sum().backward();
  EXPECT_EQ(model->parameters().front().grad().scalar_type(), at::kBFloat16);
}

TEST_P(EachBackbone, TakesItsInitialValuesFromTheSeed) {
  const auto initial = [](std::int64_t seed) {
    return models::parameters_of(*create_backbone(variant_settings(GetParam()), seed));
  };
  EXPECT_TRUE(same_bits(initial(3), initial(3)));
  EXPECT_FALSE(same_bits(initial(3), initial(4)));
  EXPECT_FALSE(same_bits(initial(3), initial(3 + (std::int64_t{1} << 32))));
}

TEST_P(EachBackbone, IsRecognisedFromItsBareWeights) {
  ModelSettings settings = variant_settings(GetParam());
  if (settings.arch != "vrwkv4") settings.head_size = 64;  // it has no heads
  NamedTensors tensors = models::parameters_of(*create_backbone(settings));
  const ModelSettings found = models::infer(tensors).value_or(Architecture::Inferred{}).model;
  EXPECT_EQ(std::tie(found.arch, found.width, found.depth, found.patch_size, found.head_size, found.classes),
            std::tie(settings.arch, settings.width, settings.depth, settings.patch_size, settings.head_size,
                     settings.classes));
  EXPECT_EQ(found.image_size, tensors.contains("pos_embed") ? settings.image_size : ModelSettings().image_size);
  EXPECT_EQ(found.mlp, settings.mlp == "swiglu" ? "swiglu" : "gelu");  // no tensor shows the form of GELU
  const auto parts = [](const ModelSettings& model) {
    return std::tie(model.registers, model.class_token, model.class_position, model.mlp_width, model.pool,
                    model.positions, model.pre_norm, model.without_bias);
  };
  EXPECT_EQ(parts(found), parts(settings));
}

TEST_P(EachBackbone, DecaysMatricesButNoEmbeddingsOrVectors) {
  const auto model = create_backbone(variant_settings(GetParam()));
  for (const auto& [name, parameter] : models::parameters_of(*model)) {
    const bool is_matrix =
        name.ends_with("_w1") || name.ends_with("_w2") || (name.ends_with(".weight") && parameter.dim() > 1);
    EXPECT_EQ(model->is_weight_matrix(name, parameter), is_matrix) << name;
  }
}

TEST_P(EachBackbone, GivesTheTokensOfItsLastLayersAsShallowerModelsWould) {
  ModelSettings settings = variant_settings(GetParam());
  const Backbone::Input input{.images = random_tensor({2, 3, 8, 12}, 1)};
  const auto layers = scrambled_model(settings)->tokens(input, 3);
  ASSERT_EQ(layers.size(), 3);
  settings.depth = 1;
  for (const auto& [summary, patches] : layers) {
    ++settings.depth;
    const auto all = scrambled_model(settings)->tokens(input, 99);
    ASSERT_EQ(all.size(), settings.depth);
    EXPECT_EQ(patches.sizes(), at::IntArrayRef({2, 6, 64}));
    EXPECT_TRUE(is_near(patches, all.back().patches, 0));
    EXPECT_TRUE(is_near(summary, all.back().summary, 0));
  }
  const at::Tensor embedding = scrambled_model(settings)->embed(input);
  EXPECT_TRUE(is_near(layers.back().summary, embedding.slice(1, 0, 64), 1e-5));
}

TEST_P(EachBackbone, UsesAllButItsHeadForTokensAndNeverSeesAMaskedPatch) {
  const auto model = scrambled_model(variant_settings(GetParam()));
  const at::Tensor images = random_tensor({2, 3, 8, 12}, 1).requires_grad_();
  const at::Tensor masks = at::arange(12).view({2, 6}).eq(5), token = random_tensor({1, 64}, 2).requires_grad_();
  const auto [summary, patches] = model->tokens({.images = images, .masks = masks, .mask_token = token}, 1).at(0);
  summary.sin().sum().add(patches.sin().sum()).backward();
  for (const auto& [name, parameter] : trained_parameters(*model)) {
    EXPECT_EQ(parameter.grad().defined(), !name.starts_with(model->head_prefix())) << name;
  }
  EXPECT_TRUE(token.grad().any().item<bool>());
  const at::Tensor is_seen = images.grad().view({2, 3, 2, 4, 3, 4}).abs().sum({1, 3, 5}).flatten(1).gt(0);
  EXPECT_TRUE(is_seen.equal(masks.logical_not()));
}

TEST_P(EachBackbone, GivesEachLayerItsShareOfTheRate) {
  const Settings settings{.model = variant_settings(GetParam()), .optimizer = {.layer_decay = 0.5}};
  const auto model = create_backbone(settings.model);
  for (const auto& [name, parameter] : models::parameters_of(*model)) {
    const bool is_last = name.starts_with(model->head_prefix()) || name.starts_with("norm.") ||
                         name.starts_with("fc_norm.") || name.starts_with("attn_pool.") || name.starts_with("ln1.");
    const bool is_inner = name.starts_with("blocks.") || name.starts_with("layers.");
    const int halvings = is_inner ? 4 - (name[7] - '0') : 5;
    EXPECT_EQ(models::rate_scale_of(name, settings), is_last ? 1 : 1.0 / (1 << halvings)) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Arch, EachBackbone, testing::ValuesIn(kVariants), name_of);

TEST(Registry, RefusesSettingsThatMakeNoModel) {
  const auto refusal = [](const ModelSettings& settings) { return error_of([&] { create_backbone(settings); }); };
  EXPECT_THAT(refusal({.arch = "vrwkv"}), says("model.arch", "Did you mean vrwkv4?"));
  EXPECT_THAT(refusal({.arch = "vrwkv4", .width = 50}), says("model.width is 50", "model.width=64"));
  EXPECT_THAT(refusal({.width = 300}), says("model.width is 300", "288 or 320"));
  EXPECT_THAT(refusal({.head_size = 48}), says("model.head_size is 48", "32 or 64"));
  EXPECT_THAT(refusal({.arch = "vit", .post_norm = true}), says("model.post_norm", "vrwkv6"));
  EXPECT_THAT(refusal({.layer_scale = 1}), says("model.layer_scale", "vrwkv7 has no such option"));
  EXPECT_THAT(refusal({.arch = "vrwkv6", .registers = 4}), says("model.registers", "model.arch=vit"));
  EXPECT_THAT(refusal({.norm_eps = 1e-12}), says("model.norm_eps", "model.arch=vit"));
  EXPECT_THAT(refusal({.arch = "vit_rwkv7", .position_resize = "plain"}), says("model.position_resize"));
}

TEST(Registry, LeavesTheDefaultGeneratorAsItWas) {
  const auto draws = [](bool builds) {
    at::manual_seed(7);
    at::randn({1}, at::kDouble);  // which leaves the second value of a pair in the generator
    if (builds) create_backbone(small_settings("vit"), 3);
    return at::randn({5}, at::kDouble);
  };
  EXPECT_TRUE(draws(true).equal(draws(false)));
}

TEST(Registry, BuildsABackboneThatAProgramRegisters) {
  const auto create = [](ModelSettings settings) {
    settings.arch = "vit";
    return create_backbone(settings);
  };
  register_backbone({.name = "Mine", .create = create});
  EXPECT_EQ(create_backbone(small_settings("mine"))->head_prefix(), "head.");
  EXPECT_THAT(error_of<Error>([&] { register_backbone({.name = "vit", .create = create}); }), says("already"));
}

}  // namespace
}  // namespace keel::test
