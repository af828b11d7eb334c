// VMamba's weights as its releases, and the detectors that are built on it, have stored them.
#include "config/stored.h"
#include "core/random.h"
#include "models/key_renaming.h"
#include "models/registry.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"
#include "weights/pretrained.h"

namespace keel::test::vmamba_weights {
namespace {

using Options = std::map<std::string, std::string>;
using weights::Pretrained;

const Options kVanilla{{"state_size", "16"}, {"ssm_ratio", "2"}, {"ssm_gate", "true"}, {"ssm_conv_bias", "true"},
                       {"mlp_ratio", "0"},   {"stem", "v1"},     {"downsample", "v1"}};

ModelSettings settings_of(Options options = {}) {
  options.emplace("depths", "1,2");
  return {.arch = "vmamba", .patch_size = 4, .width = 16, .classes = 5, .options = options};
}

NamedTensors tensors_of(const ModelSettings& model) { return models::parameters_of(*scrambled_model(model)); }

/// The model that the weights give without any setting.
std::shared_ptr<Backbone> model_from(const NamedTensors& tensors, const std::string& config = "{}",
                                     Pretrained::Head head = Pretrained::Head::kLoad) {
  const Pretrained weights({.file = "w.pth", .tensors = tensors, .notes = {{"config", config}}});
  config::Config open;
  weights.fill_settings(open);
  const auto model = create_backbone(weights.settings().model);
  weights.load_into(*model, head);
  return model;
}

at::Tensor logits_of(Backbone& model) { return model.forward({.images = random_tensor({1, 3, 48, 56}, 1)}); }

std::string config_with(const std::string& entries) { return R"({"MODEL": {"VSSM": {)" + entries + "}}}"; }

TEST(VmambaWeights, OfAnyShapeGiveTheirOwnModelWithoutASetting) {
  Random random(Purpose::kSynthetic, 1);
  const auto one_of = [&](const std::vector<std::string>& values) {
    return values.at(random.below(std::ssize(values)));
  };
  for (int round = 0; round < 24; ++round) {
    ModelSettings model = settings_of({{"depths", one_of({"1", "2,1", "1,1,2"})},
                                       {"state_size", one_of({"1", "3"})},
                                       {"ssm_ratio", one_of({"0.9", "1", "1.2", "1.6", "2.5"})},
                                       {"dt_rank", one_of({"0", "1", "2", "3"})},
                                       {"ssm_gate", one_of({"true", "false"})},
                                       {"ssm_conv", one_of({"0", "3", "5"})},
                                       {"ssm_conv_bias", one_of({"true", "false"})},
                                       {"mlp_ratio", one_of({"0", "1.3", "4"})},
                                       {"stem", one_of({"v1", "v2"})},
                                       {"downsample", one_of({"v1", "v2", "v3"})},
                                       {"patch_norm", one_of({"true", "false"})}});
    model.width = random.chance(0.5) ? 12 : 20;
    model.patch_size = random.chance(0.5) && model.options["depths"] != "1,1,2" ? 8 : 4;
    SCOPED_TRACE(config::to_stored({.model = model}, config::keys_of_architecture()));
    EXPECT_TRUE(is_near(logits_of(*model_from(tensors_of(model))), logits_of(*scrambled_model(model)), 0));
  }
}

TEST(VmambaWeights, UnderTheOlderKeysAndShapesAreTheSame) {
  const NamedTensors own = tensors_of(settings_of(kVanilla));
  NamedTensors old = own;
  models::rename_beginnings(
      old, {{"patch_embed.0.", "patch_embed.proj."}, {"patch_embed.2.", "patch_embed.norm."}, {"classifier.", ""}});
  models::rename_within(old, "layers.",
                        {{".0.norm.", ".0.ln_1."}, {".1.norm.", ".1.ln_1."}, {".op.", ".self_attention."}});
  for (auto& [name, tensor] : old) {
    if (name.ends_with(".weight") && tensor.dim() == 2) tensor = tensor.unsqueeze(2).unsqueeze(3);
  }
  ASSERT_TRUE(old.contains("layers.1.blocks.1.ln_1.bias"));
  EXPECT_TRUE(same_bits(models::parameters_of(*model_from(old)), own));
}

TEST(VmambaWeights, SayWhatHadToBeAssumedAndFollowTheirConfig) {
  const ModelSettings model = settings_of({{"ssm_activation", "relu"}, {"mlp_activation", "silu"}});
  EXPECT_THAT(log_of([&] { model_from(tensors_of(model)); }),
              says("w.pth is VMamba", "model.image_size=224", "model.ssm_activation=silu", "forward types"));
  const std::string config = config_with(
      R"("SSM_FORWARDTYPE": "v3noz", "SSM_ACT_LAYER": "relu", "MLP_ACT_LAYER": "SiLU", "SSM_DROP_RATE": 0.1)");
  const std::string log = log_of([&] {
    EXPECT_TRUE(is_near(logits_of(*model_from(tensors_of(model), config)), logits_of(*scrambled_model(model)), 0));
  });
  EXPECT_THAT(log, testing::Not(testing::AnyOf(says("activation="), says("forward types"))));

  const ModelSettings vanilla = settings_of(kVanilla);
  const auto ignoring =
      model_from(tensors_of(vanilla), config_with(R"("SSM_FORWARDTYPE": "v0", "SSM_ACT_LAYER": "relu")"));
  EXPECT_TRUE(is_near(logits_of(*ignoring), logits_of(*scrambled_model(vanilla)), 0));
}

TEST(VmambaWeights, OfAnotherFunctionAreRefusedByName) {
  const NamedTensors own = tensors_of(settings_of());
  for (const std::string type : {"v051d_noz", "v052dc", "v05_nozact", "v05_oact"}) {
    EXPECT_THAT(error_of([&] { model_from(own, config_with(R"("SSM_FORWARDTYPE": ")" + type + "\"")); }),
                says("w.pth", "SSM_FORWARDTYPE '" + type, "another function"));
  }
  const std::string block = "layers.0.blocks.0.";
  const std::vector<std::tuple<std::string, std::vector<std::int64_t>, std::string>> changes{
      {block + "op.x_proj_weight", {}, "xv"},        {block + "op.dt_projs_weight", {}, "m0"},
      {block + "op.out_norm.bias", {}, "_on"},       {block + "norm.running_mean", {16}, "NORM_LAYER bn"},
      {block + "mlp.fc1.weight", {128, 16}, "GMLP"}, {"pos_embed", {1, 16, 4, 4}, "POSEMBED"}};
  for (const auto& [key, shape, name] : changes) {
    NamedTensors changed = own;
    changed.erase(key);
    if (!shape.empty()) changed[key] = chirp(shape, 0);
    EXPECT_THAT(error_of([&] { model_from(changed); }), says("w.pth is a variant of VMamba", name));
  }
}

TEST(VmambaWeights, OfADetectorGiveItsBackboneWithTheLastOutputNorm) {
  const ModelSettings model = settings_of();
  NamedTensors detector = tensors_of(model);
  models::rename_beginnings(detector, {{"classifier.norm.", "outnorm1."}, {"classifier.head.", "roi_head.fc_cls."}});
  detector.insert({{"outnorm0.weight", chirp({16}, 0)}, {"neck.lateral_convs.0.conv.weight", chirp({8, 16, 1, 1}, 0)}});
  const Backbone::Input input{.images = random_tensor({1, 3, 16, 16}, 1)};
  const std::string log = log_of([&] {
    const auto backbone = model_from(detector, "{}", Pretrained::Head::kKeepNew);
    EXPECT_TRUE(is_near(backbone->embed(input), scrambled_model(model)->embed(input), 0));
  });
  EXPECT_THAT(log, says("outnorm1 as the final norm", "detector"));
  EXPECT_FALSE(Pretrained({.tensors = detector}).classes());

  std::erase_if(detector, [](const auto& item) { return item.first.starts_with("outnorm1."); });
  EXPECT_THAT(log_of([&] { model_from(detector, "{}", Pretrained::Head::kKeepNew); }), says("a new final norm"));
}

TEST(VmambaWeights, WithAMissingOrMisshapenTensorAreRefused) {
  const NamedTensors own = tensors_of(settings_of({{"depths", "2"}, {"stem", "v1"}}));
  for (const auto& [key, tensor] : own) {
    if (key.starts_with("layers.0.blocks.1.")) continue;  // no setting is read off it
    for (const at::Tensor& other : {at::Tensor(), tensor.sum(), tensor.unsqueeze(0), tensor.slice(0, 0, 0)}) {
      NamedTensors changed = own;
      changed.erase(key);
      if (other.defined()) changed[key] = other;
      EXPECT_THROW(model_from(changed), InputError) << key;
    }
  }
}

}  // namespace
}  // namespace keel::test::vmamba_weights
