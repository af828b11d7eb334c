#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <spdlog/fmt/fmt.h>

#include <cmath>

#include "config/config.h"
#include "core/compute.h"
#include "models/registry.h"
#include "models/stages.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"

namespace keel::test::vmambas {
namespace {

using at::Tensor;
using Options = std::map<std::string, std::string>;

const Options kVanilla{{"state_size", "16"}, {"ssm_ratio", "2"}, {"ssm_gate", "true"}, {"ssm_conv_bias", "true"},
                       {"mlp_ratio", "0"},   {"stem", "v1"},     {"downsample", "v1"}};

/// Two stages of one and two layers, unless the options say otherwise.
ModelSettings small_vmamba(Options options = {}, std::int64_t patch_size = 4) {
  options.emplace("depths", "1,2");
  return {.arch = "vmamba", .patch_size = patch_size, .width = 32, .classes = 5, .options = std::move(options)};
}

/// The two families, and models that between them have every other option.
std::vector<ModelSettings> vmamba_variants() {
  return {small_vmamba(), small_vmamba(kVanilla),
          small_vmamba({{"downsample", "v2"}, {"ssm_conv", "5"}, {"ssm_gate", "true"}, {"ssm_activation", "gelu"}}, 2),
          small_vmamba({{"patch_norm", "false"}, {"ssm_conv", "0"}, {"dt_rank", "3"}, {"mlp_activation", "silu"}}),
          small_vmamba({{"stem", "v2"},
                        {"ssm_ratio", "0.7"},
                        {"mlp_ratio", "1.3"},
                        {"ssm_activation", "sigmoid"},
                        {"mlp_activation", "relu"},
                        {"state_size", "3"}},
                       6)};
}

/// VMamba's equations in LibTorch's own operators, with a loop for the scan. It reads what it can off the weights.
struct PlainVmamba {
  [[nodiscard]] Tensor at(const std::string& name) const { return has(name) ? weights.at(name) : Tensor(); }
  [[nodiscard]] bool has(const std::string& name) const { return weights.contains(name); }
  [[nodiscard]] Tensor linear(const Tensor& x, const std::string& name) const {
    return at::linear(x, at(name + ".weight"), at(name + ".bias"));
  }
  [[nodiscard]] Tensor norm(const Tensor& x, const std::string& name) const {
    return has(name + ".bias") ? at::layer_norm(x, x.size(-1), at(name + ".weight"), at(name + ".bias")) : x;
  }
  [[nodiscard]] Tensor conv(const Tensor& x, const std::string& name, std::int64_t stride, std::int64_t pad) const {
    const Tensor weight = at(name + ".weight");
    return at::conv2d(x.movedim(3, 1), weight, at(name + ".bias"), stride, pad, 1, x.size(3) / weight.size(1))
        .movedim(1, 3);
  }
  [[nodiscard]] Tensor activate(const Tensor& x, const std::string& option) const {
    const auto name = model.option<std::string>(option);
    if (name == "silu") return at::silu(x);
    if (name == "gelu") return at::gelu(x);
    return name == "relu" ? x.relu() : x.sigmoid();
  }

  [[nodiscard]] Tensor scan(const Tensor& map, const std::string& op, std::int64_t k) const {
    const Tensor lines = k % 2 == 1 ? map.transpose(1, 2) : map;
    const Tensor u = k < 2 ? lines.flatten(1, 2) : lines.flatten(1, 2).flip(1);
    const Tensor a = -at(op + "A_logs").chunk(4)[k].exp(), up = at(op + "dt_projs_weight")[k];
    const auto parts = at::linear(u, at(op + "x_proj_weight")[k]).split({up.size(1), a.size(1), a.size(1)}, -1);
    const Tensor step = at::softplus(at::linear(parts[0], up, at(op + "dt_projs_bias")[k])).unsqueeze(-1);
    const Tensor decays = (step * a).exp(), inputs = step * u.unsqueeze(-1) * parts[1].unsqueeze(2);
    std::vector<Tensor> states = inputs.unbind(1);
    for (std::int64_t t = 1; t < u.size(1); ++t) states[t] = states[t] + (decays.select(1, t) * states[t - 1]);
    const Tensor y = (at::stack(states, 1) * parts[2].unsqueeze(2)).sum(-1) + (at(op + "Ds").chunk(4)[k] * u);
    const Tensor in_lines = (k < 2 ? y : y.flip(1)).view(lines.sizes());
    return k % 2 == 1 ? in_lines.transpose(1, 2) : in_lines;
  }

  [[nodiscard]] Tensor block(Tensor x, const std::string& name) const {
    const std::string op = name + "op.";
    const auto halves = linear(norm(x, name + "norm"), op + "in_proj").split(at(op + "out_norm.bias").size(0), -1);
    const Tensor kernel = at(op + "conv2d.weight");
    const Tensor u = activate(kernel.defined() ? conv(halves[0], op + "conv2d", 1, kernel.size(3) / 2) : halves[0],
                              "ssm_activation");
    const Tensor y = norm(scan(u, op, 0) + scan(u, op, 1) + scan(u, op, 2) + scan(u, op, 3), op + "out_norm");
    x = x + linear(halves.size() > 1 ? y * activate(halves[1], "ssm_activation") : y, op + "out_proj");
    if (!has(name + "norm2.bias")) return x;
    return x + linear(activate(linear(norm(x, name + "norm2"), name + "mlp.fc1"), "mlp_activation"), name + "mlp.fc2");
  }

  [[nodiscard]] Tensor downsample(const Tensor& x, const std::string& name) const {
    if (has(name + "1.bias")) return norm(conv(x, name + "1", 2, at(name + "1.weight").size(3) - 2), name + "3");
    const Tensor even = at::constant_pad_nd(x, {0, 0, 0, x.size(2) % 2, 0, x.size(1) % 2});
    const auto cell = [&](int row, int column) { return even.slice(1, row, {}, 2).slice(2, column, {}, 2); };
    return linear(norm(at::cat({cell(0, 0), cell(1, 0), cell(0, 1), cell(1, 1)}, -1), name + "norm"),
                  name + "reduction");
  }

  Tensor operator()(const Tensor& images) const {
    const bool is_v2 = has("patch_embed.5.bias");
    const std::int64_t stride = model.patch_size / (is_v2 ? 2 : 1);
    Tensor x = norm(conv(images.movedim(1, 3), "patch_embed.0", stride, is_v2 ? 1 : 0), "patch_embed.2");
    if (is_v2) x = norm(conv(at::gelu(x), "patch_embed.5", stride, 1), "patch_embed.7");
    x = downsample(block(x, "layers.0.blocks.0."), "layers.0.downsample.");
    x = block(block(x, "layers.1.blocks.0."), "layers.1.blocks.1.");
    return linear(norm(x, "classifier.norm").mean({1, 2}), "classifier.head");
  }

  ModelSettings model;
  NamedTensors weights;
};

TEST(Vmamba, FollowsItsEquationsWithEachOptionOnOddAndUnequalSides) {
  for (const ModelSettings& settings : vmamba_variants()) {
    SCOPED_TRACE(testing::PrintToString(settings.options));
    const auto model = scrambled_model(settings);
    PlainVmamba plain{settings, models::parameters_of(*model)};
    for (auto& [name, weight] : plain.weights) weight = weight.detach().to(at::kDouble).requires_grad_();
    const Tensor images = random_tensor({2, 3, (3 * settings.patch_size) + 1, (5 * settings.patch_size) + 1}, 1);
    const Tensor logits = model->forward({.images = images}), expected = plain(images.to(at::kDouble));
    EXPECT_TRUE(is_near(logits, expected, kGoldenOutputs));
    logits.sin().sum().add(expected.sin().sum()).backward();
    for (const auto& [name, parameter] : models::parameters_of(*model)) {
      EXPECT_TRUE(is_near(parameter.grad(), plain.weights.at(name).grad(), 1e-4)) << name;
    }
    EXPECT_EQ(models::footprint(settings, at::kCPU, at::kFloat).parameters, models::count_parameters(*model));
  }
}

class VmambaGolden : public testing::TestWithParam<std::string> {
 protected:
  /// The original's first stages, with the weights that they have in `weights`.
  static std::shared_ptr<Backbone> first_stages(const NamedTensors& weights, std::size_t stages) {
    ModelSettings settings = small_vmamba(GetParam() == "vmamba" ? Options{{"ssm_ratio", "2"}} : kVanilla);
    settings.options["depths"] = std::string("2,1,2,1").substr(0, (2 * stages) - 1);
    settings.width = 8;
    settings.classes = 10;
    auto model = create_backbone(settings);
    for (const auto& [name, parameter] : models::parameters_of(*model)) {
      if (stages == 4 || !name.starts_with(model->head_prefix())) parameter.detach().copy_(weights.at(name));
    }
    return model;
  }
};

TEST_P(VmambaGolden, GivesTheOriginalsLogitsLossesAndGradients) {
  const fs::path folder = GoldenModel::folder(GetParam());
  KEEL_SKIP_WITHOUT(folder);
  const NamedTensors weights = read_tensors(folder / "weights.safetensors");
  const NamedTensors expected = read_tensors(folder / "case.safetensors");
  const auto model = first_stages(weights, 4);
  ASSERT_EQ(model->parameters().size(), weights.size());
  const auto backward = [&](const std::string& number) {
    const Tensor logits = model->forward({.images = expected.at("input" + number).requires_grad_()});
    const Tensor loss = at::cross_entropy_loss(logits, expected.at("labels" + number));
    EXPECT_TRUE(is_near(logits, expected.at("logits" + number), kGoldenOutputs));
    EXPECT_TRUE(is_near(loss.view(1), expected.at("loss" + number), kGoldenOutputs));
    loss.backward();
  };
  backward("");
  for (const auto& [name, parameter] : models::parameters_of(*model)) {
    EXPECT_TRUE(is_near(parameter.grad(), expected.at("grad." + name), 1e-4)) << name;
  }
  backward("2");
  EXPECT_TRUE(is_near(expected.at("input2").grad(), expected.at("grad_input2"), 1e-4));
}

TEST_P(VmambaGolden, GivesTheOriginalsMapAfterEachStage) {
  const fs::path folder = GoldenModel::folder(GetParam());
  KEEL_SKIP_WITHOUT(folder);
  NamedTensors weights = read_tensors(folder / "weights.safetensors");
  const NamedTensors expected = read_tensors(folder / "case.safetensors");
  for (std::size_t stage = 0; stage < 4; ++stage) {
    const Tensor scale = weights["classifier.norm.weight"] = expected.at(fmt::format("outnorm{}.weight", stage));
    const Tensor shift = weights["classifier.norm.bias"] = expected.at(fmt::format("outnorm{}.bias", stage));
    for (const std::string part : {"weight", "bias"}) weights["classifier.head." + part] = at::zeros({});
    const auto model = first_stages(weights, stage + 1);
    const auto patches_of = [&](const char* input) {
      return model->tokens({.images = expected.at(input).slice(0, 0, 1)}, 1).at(0).patches;
    };
    const Tensor map = at::layer_norm(expected.at(fmt::format("stage{}", stage)), scale.size(0), scale, shift);
    EXPECT_TRUE(is_near(patches_of("input"), map.flatten(1, 2), kGoldenOutputs)) << stage;
    const Tensor level = expected.at(fmt::format("pyramid{}", stage)).movedim(1, 3);
    const std::int64_t stride = 4 << stage, columns = (expected.at("input2").size(3) + stride - 1) / stride;
    const Tensor own = patches_of("input2").unflatten(1, {-1, columns});
    EXPECT_TRUE(is_near(own.slice(1, 0, level.size(1)).slice(2, 0, level.size(2)), level, kGoldenOutputs)) << stage;
  }
}

INSTANTIATE_TEST_SUITE_P(Family, VmambaGolden, testing::Values("vmamba", "vmamba_vanilla"), name_of);

TEST(Vmamba, HasThePublishedNumbersOfParameters) {
  struct Size {
    std::string preset;
    std::vector<std::string> overrides;
    std::int64_t parameters;
  };
  const std::vector<std::string> s1l20{"model.depths=2,2,20,2", "model.ssm_ratio=1"};
  for (const auto& [preset, overrides, parameters] :
       std::vector<Size>{{"vmamba_vanilla_tiny", {}, 22'893'448},
                         {"vmamba_vanilla_small", {}, 44'417'416},
                         {"vmamba_vanilla_base", {}, 76'254'056},
                         {"vmamba_tiny", {"model.depths=2,2,5,2", "model.ssm_ratio=2"}, 30'705'832},
                         {"vmamba_small", {}, 50'147'752},
                         {"vmamba_base", {}, 88'557'800},
                         {"vmamba_tiny", {}, 30'249'064},
                         {"vmamba_small", s1l20, 49'012'840},
                         {"vmamba_base", s1l20, 86'614'504}}) {
    const ModelSettings settings = config::Config(preset, overrides).settings().model;
    EXPECT_EQ(models::count_parameters(*create_backbone(settings)), parameters) << preset;
    EXPECT_EQ(models::footprint(settings, at::kCPU, at::kFloat).parameters, parameters) << preset;
  }
}

TEST(Vmamba, StartsFromTheOriginalsInitialValues) {
  ModelSettings settings = small_vmamba(kVanilla);
  settings.width = 128;
  const NamedTensors op = under_prefix(models::parameters_of(*create_backbone(settings)), "layers.1.blocks.0.op.");
  const auto expect_range = [](const Tensor& draws, double low, double high) {  // of 512 uniform draws or more
    EXPECT_NEAR(draws.min().item<double>(), low, 0.02 * (high - low));
    EXPECT_NEAR(draws.max().item<double>(), high, 0.02 * (high - low));
    EXPECT_NEAR(draws.mean().item<double>(), (low + high) / 2, 0.05 * (high - low));
  };
  for (const auto& [name, fan_in] :
       {std::pair{"conv2d.weight", 9}, {"conv2d.bias", 9}, {"x_proj_weight", 512}, {"dt_projs_weight", 16}}) {
    SCOPED_TRACE(name);
    expect_range(op.at(name), -1 / std::sqrt(fan_in), 1 / std::sqrt(fan_in));
  }
  expect_range(at::softplus(op.at("dt_projs_bias")).log10(), -3, -1);
  EXPECT_TRUE(is_near(op.at("A_logs").exp(), at::arange(1, 17).expand({2048, 16}), 1e-6));
  EXPECT_TRUE(op.at("Ds").eq(1).all().item<bool>());
  for (const char* name : {"in_proj.weight", "out_proj.weight"}) {
    EXPECT_NEAR(op.at(name).std().item<double>(), 0.02, 2e-4);
  }

  settings.options["ssm_init"] = "v1";
  NamedTensors other = under_prefix(models::parameters_of(*create_backbone(settings)), "layers.1.blocks.0.op.");
  EXPECT_NEAR(other.at("A_logs").std().item<double>(), 1, 0.02);
  EXPECT_NEAR(other.at("dt_projs_weight").std().item<double>(), 0.1, 0.002);
  settings.options["ssm_init"] = "v2";
  other = under_prefix(models::parameters_of(*create_backbone(settings)), "layers.1.blocks.0.op.");
  EXPECT_FALSE(other.at("A_logs").any().item<bool>());
  expect_range(other.at("dt_projs_bias"), 0, 0.1);
}

TEST(Vmamba, DecaysWhatHasTwoDimensionsAndGivesEachLayerItsShareOfTheRate) {
  const Settings settings{.model = small_vmamba(), .optimizer = {.layer_decay = 0.5}};
  const auto model = create_backbone(settings.model);
  const std::map<std::string, double> scales{{"patch_embed.", 1.0 / 16},        {"layers.0.blocks.0.", 1.0 / 8},
                                             {"layers.0.downsample.", 1.0 / 4}, {"layers.1.blocks.0.", 1.0 / 4},
                                             {"layers.1.blocks.1.", 1.0 / 2},   {"classifier.", 1}};
  std::size_t checked = 0;
  for (const auto& [prefix, scale] : scales) {
    for (const auto& [name, parameter] : under_prefix(models::parameters_of(*model), prefix)) {
      EXPECT_EQ(models::rate_scale_of(prefix + name, settings), scale) << prefix << name;
      EXPECT_EQ(model->is_weight_matrix(prefix + name, parameter), parameter.dim() > 1) << prefix << name;
      ++checked;
    }
  }
  EXPECT_EQ(checked, model->parameters().size());
}

TEST(Vmamba, HasTheSameBitsWhateverItsLayersKeep) {
  for (ModelSettings settings : {small_vmamba(), small_vmamba(kVanilla)}) {
    settings.drop_path = 0.6;
    for (const c10::ScalarType precision : {at::kFloat, at::kBFloat16}) {
      const auto gradients = [&](std::int64_t recomputed, std::int64_t keeping) {
        auto model = scrambled_model(settings);
        model->recompute_layers(recomputed);
        model->keep_activations(keeping);
        NamedTensors results = models::parameters_of(*model);
        const Tensor logits = [&] {
          const Autocast autocast({.precision = precision});
          return model->forward({.images = random_tensor({4, 3, 20, 16}, 1), .seeds = at::arange(4)});
        }();
        model.reset();  // backward must not need it
        logits.sin().sum().backward();
        for (auto& [name, tensor] : results) tensor = tensor.grad();
        return results;
      };
      const NamedTensors usual = gradients(0, 0);
      for (const auto& [recomputed, keeping] : {std::pair{3, 0}, {0, 3}, {1, 1}}) {
        EXPECT_TRUE(same_bits(gradients(recomputed, keeping), usual)) << recomputed << ' ' << keeping;
      }
    }
  }
}

TEST(Vmamba, TreatsEachImageOnItsOwnWithDropPathToo) {
  for (ModelSettings settings : {small_vmamba(), small_vmamba(kVanilla)}) {
    settings.drop_path = 0.6;
    const auto model = scrambled_model(settings);
    const Tensor images = random_tensor({4, 3, 16, 16}, 1), seeds = at::arange(4);
    const Tensor together = model->forward({.images = images, .seeds = seeds});
    const Tensor alone = model->forward({.images = images.slice(0, 3), .seeds = seeds.slice(0, 3)});
    EXPECT_TRUE(is_near(alone, together.slice(0, 3), 1e-5));
    EXPECT_GT(relative_error(together, model->forward({.images = images})), 1e-2);
  }
}

TEST(Vmamba, FollowsFp32UnderBf16AutocastAndWithBf16Weights) {
  for (const ModelSettings& settings : vmamba_variants()) {
    const auto model = scrambled_model(settings);
    const Tensor images = random_tensor({4, 3, 16, 16}, 1), exact = model->forward({.images = images});
    {
      const Autocast autocast({.precision = at::kBFloat16});
      EXPECT_TRUE(is_near(model->forward({.images = images}), exact, 5e-2));  // some hundred roundings of 2^-9 each
    }
    model->to(at::kBFloat16);
    const Tensor rounded = model->forward({.images = images.to(at::kBFloat16)});
    EXPECT_TRUE(is_near(rounded, exact, 5e-2));
    rounded.sum().backward();
  }
}

TEST(Vmamba, GivesTheTokensOfItsLastStageAndNeverSeesAMaskedPatch) {
  const auto model = scrambled_model(small_vmamba(kVanilla));
  const Tensor images = random_tensor({2, 3, 9, 12}, 1).requires_grad_();  // the stem drops the last row of pixels
  EXPECT_TRUE(is_near(model->tokens({.images = images}, 1).at(0).summary, model->embed({.images = images}), 0));
  const Tensor masks = at::arange(18).view({2, 9}).eq(4), token = random_tensor({1, 32}, 2).requires_grad_();
  const auto layers = model->tokens({.images = images, .masks = masks, .mask_token = token}, 4);
  ASSERT_EQ(layers.size(), 2);
  EXPECT_EQ(layers.back().patches.sizes(), at::IntArrayRef({2, 4, 64}));
  layers.back().patches.sin().sum().backward();
  for (const auto& [name, parameter] : models::parameters_of(*model)) {
    EXPECT_EQ(parameter.grad().defined(), !name.starts_with(model->head_prefix())) << name;
  }
  EXPECT_TRUE(token.grad().any().item<bool>());
  const Tensor is_seen = images.grad().slice(2, 0, 8).view({2, 3, 2, 4, 3, 4}).abs().sum({1, 3, 5}).flatten(1).gt(0);
  EXPECT_TRUE(is_seen.equal(masks.slice(1, 0, 6).logical_not()));
}

TEST(Vmamba, SpreadsItsDepthOverStagesUnlessTheyAreListed) {
  const auto stages_of = [](std::int64_t depth) {
    return models::Stages({.arch = "vmamba", .width = 16, .depth = depth}).text();
  };
  EXPECT_EQ(stages_of(1), "width 16, depth 1");
  EXPECT_EQ(stages_of(5), "width 16/32, depth 2/3");
  EXPECT_EQ(stages_of(14), "width 16/32/64/128, depth 2/2/8/2");
}

TEST(Vmamba, TakesTheLeastImageThatItNamesAndNoSmallerOne) {
  for (const auto& [options, least] : std::vector<std::pair<Options, std::int64_t>>{
           {kVanilla, 4}, {{{"downsample", "v2"}}, 13}, {{{"downsample", "v2"}, {"stem", "v1"}}, 16}}) {
    ModelSettings settings = small_vmamba(options);
    settings.options["depths"] = "1,1,1";
    settings.image_size = {least, least};
    const auto model = create_backbone(settings);
    EXPECT_EQ(model->forward({.images = at::zeros({1, 3, least, least})}).size(1), 5);
    settings.image_size = {40, least - 1};
    const auto names_it = says("model.image_size", fmt::format("at least {} pixels", least));
    EXPECT_THAT(error_of([&] { create_backbone(settings); }), names_it);
    EXPECT_THAT(error_of([&, side = least - 1] { model->forward({.images = at::zeros({1, 3, side, 40})}); }), names_it);
  }
  EXPECT_EQ(create_backbone(small_vmamba())->forward({.images = at::zeros({1, 3, 1, 1})}).size(1), 5);
}

TEST(Vmamba, RefusesSettingsThatMakeNoModel) {
  const auto refusal = [](const ModelSettings& settings) { return error_of([&] { create_backbone(settings); }); };
  EXPECT_THAT(refusal(small_vmamba({{"ssm_conv", "4"}})), says("model.ssm_conv is 4", "odd"));
  EXPECT_THAT(refusal(small_vmamba({{"ssm_ratio", "0.01"}})), says("model.ssm_ratio leaves no channel"));
  EXPECT_THAT(refusal(small_vmamba({{"mlp_ratio", "0.01"}})), says("model.mlp_ratio leaves no channel"));
  EXPECT_THAT(refusal(small_vmamba({{"stem", "v2"}}, 1)), says("model.patch_size is 1", "model.stem=v1"));
  EXPECT_THAT(refusal(small_vmamba({{"depths", "1,1,1,1,1,1,1,1,1"}})), says("model.depths lists 9 stages"));
  EXPECT_THAT(refusal({.arch = "vmamba", .registers = 4}), says("model.registers", "model.arch=vit"));
}

}  // namespace
}  // namespace keel::test::vmambas
