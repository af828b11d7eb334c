// DINOv3, CLIP and SigLIP in the forms in which they are published. scripts/compare-weights.sh holds the same to
// timm and transformers.
#include <ATen/ops/cat.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "core/json.h"
#include "data/transforms/transform.h"
#include "models/registry.h"
#include "nn/rotary.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/mutation.h"
#include "support/tensors.h"
#include "weights/pretrained.h"

namespace keel::test::vit_variants {
namespace {

using testing::FieldsAre;
using Texts = std::map<std::string, std::string>;

struct Loaded {
  explicit Loaded(Weights weights, const std::vector<std::string>& overrides = {}) {
    const weights::Pretrained pretrained(std::move(weights));
    config::Config config({}, overrides);
    log = log_of([&] { pretrained.fill_settings(config); });
    config.resolve_classes(pretrained.classes().value_or(1));
    settings = config.settings();
    model = create_backbone(settings.model);
    using enum weights::Pretrained::Head;
    pretrained.load_into(*model, pretrained.classes() ? kLoad : kKeepNew);
  }

  Settings settings;
  std::shared_ptr<Backbone> model;
  std::string log;
};

class VariantGolden : public testing::TestWithParam<std::string> {
 protected:
  /// Stated with the reference data.
  static constexpr double kTolerance = 3e-6;

  void SetUp() override {
    KEEL_SKIP_WITHOUT(file);
    expected = read_tensors(file.parent_path() / "case.safetensors");
  }

  void expect_the_outputs(Backbone& model) {
    for (const std::string twin : {"", "2"}) {
      const Backbone::Input input{.images = expected.at("input" + twin)};
      const at::Tensor features = expected.at("features" + twin);
      const at::Tensor pooled = expected.contains("pooled") ? expected.at("pooled" + twin) : features.select(1, 0);
      const auto [summary, patches] = model.tokens(input, 1).at(0);
      EXPECT_TRUE(is_near(patches, features.slice(1, -patches.size(1)), kTolerance)) << twin;
      EXPECT_TRUE(is_near(summary, pooled, kTolerance)) << twin;
      EXPECT_TRUE(is_near(model.embed(input), pooled, kTolerance)) << twin;
    }
  }

  fs::path file = GoldenModel::folder(GetParam() + ".safetensors");
  NamedTensors expected;
};

TEST_P(VariantGolden, GivesTheOriginalsFeaturesOnItsOwnGridAndAnother) {
  Weights weights = read_weights(file);
  if (file.stem() == "weights_meta") weights.notes.clear();  // Meta's files come alone
  const Loaded loaded(weights, {"model.image_size=20"});
  expect_the_outputs(*loaded.model);
  if (!expected.contains("embedding")) return;
  const at::Tensor pooled = loaded.model->embed({.images = expected.at("input")});
  EXPECT_TRUE(is_near(at::linear(pooled, weights.tensors.at("visual_projection.weight")), expected.at("embedding"),
                      kTolerance));

  // A classifier makes Keel leave out the final norm, which shows the tokens before it.
  weights.tensors.insert({{"classifier.weight", at::ones({2, 48})}, {"classifier.bias", at::ones({2})}});
  Json config = parse_json(weights.notes.at("config.json"));
  config["architectures"] = {"CLIPForImageClassification"};
  weights.notes["config.json"] = to_line(config);
  const auto hidden = Loaded(weights).model->tokens({.images = expected.at("input2")}, 1).at(0);
  EXPECT_TRUE(is_near(hidden.patches, expected.at("hidden2").slice(1, 1), kTolerance));
}

TEST_P(VariantGolden, PreprocessesAsItsFolderSays) {
  const Settings settings = Loaded(read_weights(file)).settings;
  const at::Tensor picture = expected.at("image").contiguous();
  const auto* bytes = picture.const_data_ptr<std::uint8_t>();
  data::Image seen = data::Transform::for_evaluation(settings)(
      data::Image({picture.size(0), picture.size(1)}, {bytes, bytes + picture.numel()}), 0);
  const auto colours = [](const std::array<double, 3>& values) { return at::tensor(at::ArrayRef(values)); };
  const at::Tensor theirs = expected.at("pixels").view({3, 20, 20}).permute({1, 2, 0}) * colours(settings.data.std) +
                            colours(settings.data.mean);
  const at::Tensor ours = at::from_blob(seen.pixels.data(), {seen.size.height, seen.size.width, 3}, at::kByte);
  EXPECT_LE(theirs.mul(255).sub(ours).abs().max().item<double>(), 1.001);  // Keel resizes in 8 bits, as Pillow does
}

INSTANTIATE_TEST_SUITE_P(Weights, VariantGolden,
                         testing::Values("dinov3/model", "dinov3/weights_meta", "dinov3/gated/model",
                                         "dinov3/gated/weights_meta", "clip/model", "siglip/model"));

/// Each rewrite applies once to each key, in their order.
NamedTensors respelt(const NamedTensors& tensors, const std::vector<std::pair<std::string, std::string>>& rewrites) {
  NamedTensors renamed;
  for (const auto& [key, tensor] : tensors) {
    std::string name = key;
    for (const auto& [from, to] : rewrites) {
      if (const std::size_t place = name.find(from); place != std::string::npos) name.replace(place, from.size(), to);
    }
    renamed[name] = tensor.detach();
  }
  return renamed;
}

/// Cuts each tensor whose key has `whole` into equal parts of those names.
NamedTensors cut(NamedTensors tensors, const std::string& whole, const std::vector<std::string>& parts) {
  for (const auto& [key, tensor] : NamedTensors(tensors)) {
    if (key.find(whole) == std::string::npos) continue;
    tensors.erase(key);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      tensors.merge(respelt({{key, tensor.chunk(std::ssize(parts))[i]}}, {{whole, parts[i]}}));
    }
  }
  return tensors;
}

/// A small model of the family, without a head, and its tensors as each library names them.
struct Original {
  explicit Original(
      const std::string& family, const std::function<void(ModelSettings&)>& change = [](ModelSettings&) {})
      : settings(variant_settings(family)) {
    settings.head_size = 64;
    settings.depth = 2;
    change(settings);
    model = scrambled_model(settings);
    tensors = respelt(models::parameters_of(*model), {});
    std::erase_if(tensors, [](const auto& item) { return item.first.starts_with("head."); });
  }

  [[nodiscard]] NamedTensors as_transformers_dinov3(const std::string& layers = "layer.") const {
    const NamedTensors parts =
        cut(cut(tensors, "attn.qkv", {"attn.q_proj", "attn.k_proj", "attn.v_proj"}), "w12", {"gate_proj", "up_proj"});
    NamedTensors renamed = respelt(parts, {{"blocks.", layers},
                                           {"attn.proj", "attn.o_proj"},
                                           {"attn.", "attention."},
                                           {"_bias", "_proj.bias"},
                                           {"w3", "down_proj"},
                                           {"fc1", "up_proj"},
                                           {"fc2", "down_proj"},
                                           {".ls", ".layer_scale"},
                                           {"gamma", "lambda1"},
                                           {"patch_embed.proj", "embeddings.patch_embeddings"},
                                           {"cls_", "embeddings.cls_"},
                                           {"register_", "embeddings.register_"},
                                           {"mask_", "embeddings.mask_"}});
    renamed["embeddings.mask_token"] = tensors.at("mask_token").unsqueeze(0);
    return renamed;
  }

  [[nodiscard]] NamedTensors as_metas_dinov3(const std::vector<double>& periods) const {
    NamedTensors renamed = respelt(cut(tensors, "w12", {"w1", "w2"}), {{"register_tokens", "storage_tokens"}});
    for (const std::string layer : {"blocks.0.attn.", "blocks.1.attn."}) {
      renamed[layer + "qkv.bias"] = at::cat(
          {renamed.extract(layer + "q_bias").mapped(), chirp({64}, 1), renamed.extract(layer + "v_bias").mapped()});
      renamed[layer + "qkv.bias_mask"] = at::cat({at::ones({64}), at::zeros({64}), at::ones({64})});
    }
    renamed["rope_embed.periods"] = at::tensor(periods).to(at::kBFloat16);
    return renamed;
  }

  [[nodiscard]] NamedTensors as_image_tower(const std::string& prefix = "vision_model.") const {
    NamedTensors parts = cut(tensors, "attn.qkv", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"});
    for (const char* key : {"pos_embed", "cls_token"}) {
      if (parts.contains(key)) parts[key] = parts[key].squeeze();
    }
    for (const std::string part : {"weight", "bias"}) {
      if (settings.pool != "attention") continue;
      parts["head.attention.in_proj_" + part] =
          at::cat({parts.extract("attn_pool.q." + part).mapped(), parts.extract("attn_pool.kv." + part).mapped()});
    }
    return respelt(parts, {{"blocks.", "encoder.layers."},
                           {"attn.proj", "self_attn.out_proj"},
                           {"attn_pool.", "head."},
                           {"head.proj", "head.attention.out_proj"},
                           {"latent", "probe"},
                           {"norm.", "post_layernorm."},
                           {"head.post_", "head."},
                           {"norm_pre", "pre_layrnorm"},
                           {".norm", ".layer_norm"},
                           {"patch_embed.proj", "embeddings.patch_embedding"},
                           {"cls_token", "embeddings.class_embedding"},
                           {"pos_embed", "embeddings.position_embedding.weight"},
                           {"", prefix}});
  }

  /// The image has another size than the model, and ends in parts of patches.
  [[nodiscard]] testing::AssertionResult is_equalled_by(const Loaded& loaded) const {
    const Backbone::Input input{.images = random_tensor({2, 3, 14, 23}, 1)};
    return is_near(loaded.model->embed(input), model->embed(input), 0);
  }

  ModelSettings settings;
  std::shared_ptr<Backbone> model;
  NamedTensors tensors;
};

/// A config.json for those models, with more entries.
Texts config_of(const std::string& type, const std::string& more = "") {
  const std::string sizes = R"("num_attention_heads": 1)" + std::string(more.empty() ? "" : ", ") + more;
  const bool is_whole = type == "clip" || type == "siglip";
  return {{"config.json",
           R"({"model_type": ")" + type + "\", " +
               (is_whole ? R"("text_config": {"hidden_act": "relu"}, "vision_config": {)" + sizes + "}" : sizes) +
               "}"}};
}

std::string refusal_of(const Weights& weights, const std::vector<std::string>& overrides = {}) {
  return error_of([&] { Loaded(weights, overrides); });
}

TEST(Dinov3, IsReadUnderTheNamesOfTransformersWithEitherMlpAndAnyBiases) {
  const Original gated("dinov3");
  const Original plain("dinov3", [](ModelSettings& model) {
    model.mlp = "gelu";
    model.without_bias = "q,k,v,mlp";
    model.rope_periods = nn::rotary_periods(64, 10);
  });
  const Loaded loaded(
      {.tensors = gated.as_transformers_dinov3(), .notes = config_of("dinov3_vit", R"("hidden_act": "silu")")});
  EXPECT_TRUE(gated.is_equalled_by(loaded));
  EXPECT_THAT(
      std::tie(loaded.settings.model.image_size.width, loaded.settings.data.fit, loaded.settings.data.interpolation),
      FieldsAre(224, "stretch", "bilinear"));
  EXPECT_TRUE(plain.is_equalled_by(Loaded({.tensors = plain.as_transformers_dinov3("model.layer."),
                                           .notes = config_of("dinov3_vit", R"("rope_theta": 10)")})));

  // Without hidden_act, transformers would gate with GELU.
  EXPECT_THAT(refusal_of({.tensors = gated.as_transformers_dinov3(), .notes = config_of("dinov3_vit")}),
              says("hidden_act", "silu"));
  EXPECT_THAT(
      refusal_of({.tensors = plain.as_transformers_dinov3(), .notes = config_of("dinov3_vit", R"("key_bias": true)")}),
      says("key_bias"));
  EXPECT_THAT(refusal_of({.tensors = plain.as_transformers_dinov3(), .notes = config_of("dinov2")}),
              says("'dinov2'", "other tensors"));
}

TEST(Dinov3, OfMetaKeepsItsRoundedPeriodsAndNoBiasOnK) {
  std::vector<double> periods = nn::rotary_periods(32);
  for (double& period : periods) period = static_cast<c10::BFloat16>(static_cast<float>(period));
  const Original original("dinov3", [&](ModelSettings& model) {
    model.head_size = 32;
    model.rope_periods = periods;
  });
  const Loaded loaded({.tensors = original.as_metas_dinov3(periods)});
  EXPECT_TRUE(original.is_equalled_by(loaded));
  EXPECT_THAT(std::tie(loaded.settings.model.without_bias, loaded.settings.model.image_size.width),
              FieldsAre("k", 256));
  periods[1] = 0;
  EXPECT_THAT(refusal_of({.tensors = original.as_metas_dinov3(periods)}),
              says("rope_embed.periods", "model.rope_periods"));
}

TEST(Dinov3, OfSatellitesIsKnownByItsNameOrAskedAbout) {
  NamedTensors tensors = Original("dinov3").as_metas_dinov3(nn::rotary_periods(64));
  const auto red_mean = [&](const std::string& file) {
    return Loaded({.file = file, .tensors = tensors}).settings.data.mean[0];
  };
  EXPECT_EQ(red_mean("renamed.pth"), 0.485);
  tensors["local_cls_norm.weight"] = at::ones({64});
  EXPECT_EQ(red_mean("dinov3_vitl16_pretrain_sat493m-eadcf0ff.pth"), 0.430);
  EXPECT_EQ(red_mean("sat493m/dinov3_vit7b16_pretrain_lvd1689m-a955f4ea.pth"), 0.485);
  EXPECT_THAT(error_of([&] { red_mean("renamed.pth"); }), says("satellite", "data.mean=0.430,0.411,0.296"));
}

TEST(Dinov3, OfTimmPoolsAsItsConfigSaysAndIsNotGuessedWithoutOne) {
  const Original original("dinov3", [](ModelSettings& model) { model.pool = "normed_mean"; });
  const NamedTensors tensors =
      respelt(cut(original.tensors, "w12", {"fc1_g", "fc1_x"}),
              {{"w3", "fc2"}, {"ls1.gamma", "gamma_1"}, {"ls2.gamma", "gamma_2"}, {"register_tokens", "reg_token"}});
  const auto named = [&](const std::string& name, const std::string& more = "") {
    return Weights{
        .tensors = tensors,
        .notes = {{"config.json", R"({"model_args": {"num_heads": 1}, "architecture": ")" + name + '"' + more + "}"}}};
  };
  EXPECT_TRUE(original.is_equalled_by(Loaded(named("vit_small_plus_patch16_dinov3_qkvb"))));
  EXPECT_EQ(Loaded(named("vit_small_plus_patch16_dinov3", R"(, "global_pool": "token")")).settings.model.pool, "class");
  EXPECT_THAT(refusal_of(named("vit_small_patch16_rope_224")), says("vit_small_patch16_rope_224"));
  EXPECT_THAT(refusal_of(named("vit_small_patch16_224")), says("whose positions"));
  EXPECT_THAT(refusal_of({.tensors = tensors}), says("model.positions=rope"));
}

TEST(ImageTowers, AreReadFromAWholeModelOrAloneWithTheDefaultsOfTheirConfig) {
  for (const std::string family : {"clip", "siglip"}) {
    const Original original(family);
    NamedTensors whole = original.as_image_tower();
    for (const char* key : {"text_model.head.weight", "text_projection.weight", "logit_scale", "logit_bias",
                            "visual_projection.weight", "vision_model.embeddings.position_ids"}) {
      whole[key] = at::ones({2, 2});
    }
    const Loaded loaded({.tensors = whole, .notes = config_of(family)});
    EXPECT_TRUE(original.is_equalled_by(loaded)) << family;
    const DataSettings& data = loaded.settings.data;
    EXPECT_THAT(std::tie(data.crop_ratio, data.fit, data.std[0]),
                FieldsAre(1, family == "clip" ? "crop" : "stretch", family == "clip" ? 0.26862954 : 0.5));
    EXPECT_TRUE(original.is_equalled_by(
        Loaded({.tensors = original.as_image_tower(""), .notes = config_of(family + "_vision_model")})))
        << family;
    EXPECT_THAT(refusal_of({.tensors = whole, .notes = config_of(family, R"("hidden_act": "relu")")}),
                says("vision_config", "relu"));
    EXPECT_THAT(refusal_of({.tensors = whole, .notes = config_of(family, R"("window": 2)")}),
                says("vision_config", "window"));
  }
}

TEST(ImageTowers, ClassifyByTheirMeanPatchAsTransformersDoes) {
  for (const auto& [family, name, pool] :
       {std::tuple<std::string, std::string, std::string>{"clip", "CLIP", "raw_mean"},
        {"siglip", "Siglip", "normed_mean"}}) {
    const Original original(family, [&, &chosen = pool](ModelSettings& model) { model.pool = chosen; });
    Weights weights{.tensors = Original(family).as_image_tower()};
    weights.tensors.insert({{"classifier.weight", at::ones({3, 64})}, {"classifier.bias", at::ones({3})}});
    EXPECT_THAT(refusal_of(weights), says("which features its classifier reads", "model.pool=" + pool));
    weights.notes = config_of(family);
    weights.notes["config.json"].insert(1, R"("architectures": [")" + name + R"(ForImageClassification"],)");
    EXPECT_TRUE(original.is_equalled_by(Loaded(weights))) << family;
  }
}

TEST(Clip, NeverGuessesItsActivation) {
  const Original original("clip", [](ModelSettings& model) { model.mlp = "gelu"; });
  EXPECT_THAT(refusal_of({.tensors = original.as_image_tower()}), says("model.mlp=quick_gelu"));
  EXPECT_TRUE(original.is_equalled_by(
      Loaded({.tensors = original.as_image_tower(), .notes = config_of("clip", R"("hidden_act": "gelu")")})));
  Texts early = config_of("clip");
  early["config.json"].insert(1, R"("vision_config_dict": {"hidden_act": "gelu", "num_attention_heads": 1},)");
  EXPECT_TRUE(original.is_equalled_by(Loaded({.tensors = original.as_image_tower(), .notes = early})));

  const auto of_timm = [&](const std::string& name, const std::string& tag) {
    const Json config{{"architecture", name},
                      {"model_args", {{"num_heads", 1}}},
                      {"pretrained_cfg", {{"tag", tag}, {"mean", 0.5}, {"std", 0.5}}}};
    return Weights{.tensors = original.tensors, .notes = {{"config.json", to_line(config)}}};
  };
  EXPECT_THAT(refusal_of({.tensors = original.tensors}), says("model.mlp=quick_gelu", "data.mean=0.48145466"));
  EXPECT_THAT(refusal_of(of_timm("vit_base_patch16_clip_224", "openai")),
              says("QuickGELU", "model.mlp=gelu for timm's"));
  EXPECT_EQ(Loaded(of_timm("vit_base_patch16_clip_224", "openai_ft_in1k")).settings.model.mlp, "gelu");
  const ModelSettings quick = Loaded(of_timm("vit_base_patch16_clip_quickgelu_224", "openai")).settings.model;
  EXPECT_THAT(std::tie(quick.mlp, quick.norm_eps), FieldsAre("quick_gelu", 1e-5));
}

TEST(Clip, RoundsTheOffsetOfItsCropDown) {
  Weights weights{.tensors = Original("clip").as_image_tower(), .notes = config_of("clip")};
  weights.notes["preprocessor_config.json"] =
      R"({"feature_extractor_type": "CLIPFeatureExtractor", "size": 16, "crop_size": 16})";
  data::Image image({.height = 16, .width = 19});
  *image.at(0, 1) = 255;
  EXPECT_EQ(*data::Transform::for_evaluation(Loaded(weights).settings)(image, 0).at(0, 0), 255);
}

TEST(Siglip, SeesAnInputThatEndsInPartsOfPatchesAndTakesAJointProcessor) {
  const Original original("siglip");
  Weights weights{.tensors = original.as_image_tower(), .notes = config_of("siglip", R"("image_size": 18)")};
  const Loaded loaded(weights);
  EXPECT_EQ(loaded.settings.model.image_size.width, 18);
  const at::Tensor images = random_tensor({1, 3, 18, 18}, 1);
  EXPECT_TRUE(is_near(loaded.model->embed({.images = images}),
                      original.model->embed({.images = images.slice(2, 0, 16).slice(3, 0, 16)}), 0));

  weights.notes["processor_config.json"] =
      R"({"image_processor": {"image_processor_type": "SiglipImageProcessor", "resample": 2}})";
  const Settings joint = Loaded(weights).settings;
  EXPECT_THAT(std::tie(joint.model.image_size.width, joint.data.interpolation), FieldsAre(224, "bilinear"));
}

TEST(Siglip, GivesItsMeanPatchWithoutItsPooling) {
  const Original original("siglip", [](ModelSettings& model) { model.pool = "normed_mean"; });
  EXPECT_TRUE(original.is_equalled_by(
      Loaded({.tensors = original.as_image_tower(), .notes = config_of("siglip", R"("vision_use_head": false)")})));
  EXPECT_TRUE(
      original.is_equalled_by(Loaded({.tensors = Original("siglip").as_image_tower()}, {"model.pool=normed_mean"})));
}

TEST(VitVariants, ThatKeelLacksAreRefusedByName) {
  NamedTensors naflex = Original("siglip").as_image_tower();
  at::Tensor& embedding = naflex.at("vision_model.embeddings.patch_embedding.weight");
  embedding = embedding.flatten(1);
  EXPECT_THAT(refusal_of({.tensors = naflex}), says("NaFlex", "fixed resolution"));
  EXPECT_THAT(refusal_of({.tensors = {{"stages.0.gamma", embedding}}, .notes = config_of("dinov3_convnext")}),
              says("'dinov3_convnext'"));
  EXPECT_THAT(refusal_of({.tensors = Original("clip").as_image_tower(), .notes = config_of("chinese_clip")}),
              says("'chinese_clip'"));
}

TEST(VitVariants, OpenOrAreRefusedWhateverIsDamaged) {
  const Original dinov3("dinov3");
  const std::vector<Weights> forms{
      {.tensors = dinov3.as_transformers_dinov3(),
       .notes = config_of("dinov3_vit", R"("hidden_act": "silu", "rope_theta": 10, "image_size": 16)")},
      {.tensors = dinov3.as_metas_dinov3(nn::rotary_periods(64))},
      {.tensors = Original("clip").as_image_tower(), .notes = config_of("clip", R"("image_size": 16)")},
      {.tensors = Original("siglip").as_image_tower(), .notes = config_of("siglip", R"("vision_use_head": true)")}};
  int turn = 0;
  for (const Weights& form : forms) {
    for (const auto& [key, tensor] : form.tensors) {
      if (key.find(".1.") != std::string::npos) continue;
      Weights weights = form;
      weights.tensors[key] = ++turn % 3 == 1 ? at::ones({}) : at::ones({1, 3, 2});
      if (turn % 3 == 0) weights.tensors.erase(key);
      EXPECT_NO_THROW(refusal_of(weights)) << key;
    }
    for (std::uint64_t seed = 0; seed < 60 && !form.notes.empty(); ++seed) {
      Weights weights = form;
      const std::string& text = weights.notes["config.json"] = mutated(form.notes.at("config.json"), seed, "0129-.e[]");
      if (!parse_json(text).is_object()) continue;
      EXPECT_NO_THROW(refusal_of(weights)) << text;
    }
  }
}

// The counts are those of transformers' classes, to which Keel adds a head of one class.
TEST(VitVariants, HaveThePublishedNumbersOfParameters) {
  const auto count = [](ModelSettings model, std::int64_t width, std::int64_t depth, std::int64_t hidden) {
    std::tie(model.width, model.depth, model.mlp_width, model.classes) = std::tuple(width, depth, hidden, 1);
    std::tie(model.image_size, model.patch_size) = std::tuple(ImageSize{224, 224}, 16);
    return models::footprint(model, at::kCPU, at::kFloat).parameters - static_cast<double>(width + 1);
  };
  ModelSettings dinov3 = variant_settings("dinov3");
  EXPECT_EQ(count(dinov3, 384, 12, 1536), 28'692'864);
  EXPECT_EQ(count(dinov3, 1280, 32, 5120), 840'592'640);
  dinov3.mlp = "gelu";
  EXPECT_EQ(count(dinov3, 1024, 24, 4096), 303'129'600);
  dinov3.mlp = "swiglu";
  dinov3.without_bias = "q,k,v";
  EXPECT_EQ(count(dinov3, 4096, 40, 8192), 6'716'035'072);
  EXPECT_EQ(count(variant_settings("clip"), 768, 12, 3072), 85'799'424);
  EXPECT_EQ(count(variant_settings("siglip"), 768, 12, 3072), 92'884'224);
}

TEST(VitVariants, RefuseSettingsThatContradictEachOther) {
  const auto refusal = [](std::vector<std::string> overrides) {
    overrides.emplace_back("model.arch=vit");
    return error_of([&] { create_backbone(config::Config({}, overrides).settings().model); });
  };
  EXPECT_THAT(refusal({"model.class_token=false"}), says("model.pool is class", "attention"));
  EXPECT_THAT(refusal({"model.without_bias=k,norm"}), says("'norm'", "patch, q, k"));
  EXPECT_THAT(refusal({"model.rope_periods=1,2"}), says("model.positions=rope"));
  EXPECT_THAT(refusal({"model.positions=rope", "model.rope_periods=1,2"}), says("2 periods", "model.head_size=8"));
  EXPECT_THAT(refusal({"model.positions=rope", "model.head_size=6"}), says("multiple of 4"));
  EXPECT_THAT(error_of([] { create_backbone({.arch = "vit_rwkv7", .pool = "attention"}); }), says("model.arch=vit"));
  EXPECT_THAT(error_of([] { create_backbone({.pre_norm = true}); }), says("model.pre_norm", "model.arch=vit"));
}

}  // namespace
}  // namespace keel::test::vit_variants
