// Weights under other code bases' names. scripts/compare-weights.sh holds the same to timm and transformers.
#include "weights/families/families.h"

#include "config/stored.h"
#include "core/json.h"
#include "core/text.h"
#include "models/registry.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"
#include "weights/families/imagenet.h"
#include "weights/pretrained.h"
#include "weights/tensor_sets.h"

namespace keel::test {
namespace {

using testing::FieldsAre;
using Rewrites = std::vector<std::pair<std::string, std::string>>;
using NoteTexts = std::map<std::string, std::string>;

NamedTensors tensors_of(const ModelSettings& model) { return models::parameters_of(*scrambled_model(model)); }

NamedTensors rewritten(const NamedTensors& tensors, const Rewrites& rewrites) {
  NamedTensors renamed;
  for (const auto& [key, tensor] : tensors) {
    std::string name = key;
    for (const auto& [from, to] : rewrites) {
      if (const std::size_t place = name.find(from); place != std::string::npos) name.replace(place, from.size(), to);
    }
    renamed[name] = tensor;
  }
  return renamed;
}

NamedTensors as_hugging_face(const ModelSettings& model, const std::string& prefix) {
  Rewrites rewrites{{"blocks.", "encoder.layer."},
                    {"attn.proj", "attention.output.dense"},
                    {"pos_embed", "embeddings.position_embeddings"},
                    {"patch_embed.proj", "embeddings.patch_embeddings.projection"},
                    {"cls_token", "embeddings.cls_token"},
                    {"mask_token", "embeddings.mask_token"},
                    {"register_tokens", "embeddings.register_tokens"},
                    {"dist_token", "embeddings.distillation_token"},
                    {"norm.", "layernorm."},
                    {"ls1.gamma", "layer_scale1.lambda1"},
                    {"ls2.gamma", "layer_scale2.lambda1"},
                    {"w12", "weights_in"},
                    {"w3", "weights_out"},
                    {"head_dist.", "distillation_classifier."},
                    {"head.", model.pool == "distilled" ? "cls_classifier." : "classifier."}};
  if (!model.layer_scale) {
    rewrites.insert(rewrites.end(), {{"norm1", "layernorm_before"},
                                     {"norm2", "layernorm_after"},
                                     {"mlp.fc1", "intermediate.dense"},
                                     {"mlp.fc2", "output.dense"}});
  }
  NamedTensors tensors;
  for (const auto& [name, tensor] : rewritten(tensors_of(model), rewrites)) {
    const std::size_t place = name.find("attn.qkv");
    if (place == std::string::npos) {
      tensors[(name.find("classifier") == std::string::npos ? prefix : "") + name] = tensor;
      continue;
    }
    int third = 0;
    for (const std::string part : {"query", "key", "value"}) {
      const std::string renamed = std::string(name).replace(place, 8, "attention.attention." + part);
      tensors[prefix + renamed] = tensor.chunk(3)[third++];
    }
  }
  return tensors;
}

weights::Recognised expect_family(const NamedTensors& foreign, const NamedTensors& own, const std::string& family,
                                  const NoteTexts& notes = {}) {
  Weights weights{.tensors = foreign, .notes = notes};
  weights::Recognised found = weights::recognise(weights);
  EXPECT_THAT(found.family, says(family));
  EXPECT_TRUE(same_bits(weights.tensors, own)) << family;
  return found;
}

Settings settings_from(const NoteTexts& notes, const std::string& variant = "vit") {
  Weights weights{.tensors = tensors_of(variant_settings(variant)), .notes = notes};
  return weights::recognise(weights).settings;
}

TEST(Families, OfHuggingFaceGetTheOriginalNamesAndTheirOwnDefaults) {
  const ModelSettings vit = variant_settings("vit"), dinov2 = variant_settings("dinov2"),
                      deit = variant_settings("distilled");
  NamedTensors pooled = as_hugging_face(vit, "");
  pooled["pooler.dense.weight"] = chirp({64, 64}, 0);
  const Settings found = expect_family(pooled, tensors_of(vit), "Hugging Face's ViT").settings;
  EXPECT_THAT(std::tie(found.model.norm_eps, found.model.position_resize, found.data.fit),
              FieldsAre(1e-12, "plain", "stretch"));
  expect_family(as_hugging_face(vit, "vit."), tensors_of(vit), "Hugging Face's ViT");
  expect_family(as_hugging_face(deit, "deit."), tensors_of(deit), "Hugging Face's DeiT");
  const ModelSettings model =
      expect_family(as_hugging_face(dinov2, "dinov2_with_registers."), tensors_of(dinov2), "Face's DINOv2")
          .settings.model;
  EXPECT_THAT(std::tie(model.norm_eps, model.position_resize, model.pool), FieldsAre(1e-6, "antialias", "class_mean"));
}

TEST(Families, ThatShareTimmsNamesAreToldApart) {
  for (const auto& [variant, family] : {std::pair{"vit", "timm"},
                                        {"distilled", "distilled DeiT"},
                                        {"mae", "MAE, fine-tuned"},
                                        {"dinov2", "DINOv2"},
                                        {"vit_rwkv7", "RWKV7 student"},
                                        {"vrwkv6", "new-vrwkv"}}) {
    const NamedTensors tensors = tensors_of(variant_settings(variant));
    expect_family(tensors, tensors, family);
  }
  const NamedTensors deit3 = tensors_of(variant_settings("deit3")), dinov2 = tensors_of(variant_settings("dinov2"));
  expect_family(rewritten(deit3, {{"ls1.gamma", "gamma_1"}, {"ls2.gamma", "gamma_2"}}), deit3, "DeiT-III");
  expect_family(rewritten(dinov2, {{"blocks.", "blocks.7."}, {"head.", "linear_head."}}), dinov2, "DINOv2");
  expect_family(rewritten(dinov2, {{"w12", "fc1"}, {"w3", "fc2"}, {"register_tokens", "reg_token"}}), dinov2, "DINOv2");
}

TEST(Families, OfOpenGvlabsVisionRwkvNeedNoSetting) {
  ModelSettings model = variant_settings("vrwkv4");
  model.key_norm = false;
  const NamedTensors tiny = tensors_of(model);
  const weights::Recognised found =
      expect_family(rewritten(tiny, {{"classifier.1.", "head.fc."}}), tiny, "Vision-RWKV");
  EXPECT_THAT(std::tie(found.settings.model.key_norm, found.settings.model.post_norm, found.settings.data.crop_ratio),
              FieldsAre(false, false, std::nullopt));
  EXPECT_TRUE(found.missing.empty());

  model = variant_settings("vrwkv4_large");
  model.patch_size = 16;
  model.image_size = {192, 192};
  for (const auto& [classes, side] : {std::pair{1000, 384}, {1200, 192}}) {
    model.classes = classes;
    const NamedTensors own = tensors_of(model);
    const NamedTensors large = rewritten(own, {{"classifier.0.", "head.0."}, {"classifier.1.", "head.2."}});
    const Settings settings = expect_family(large, own, "Vision-RWKV").settings;
    EXPECT_THAT(std::tie(settings.model.image_size.width, settings.model.post_norm, settings.data.crop_ratio),
                FieldsAre(side, true, 1));
    EXPECT_EQ(settings.model.option<std::int64_t>("head_hidden"), 48);
  }
}

TEST(Families, FollowOrRefuseTheConfigOfVisionRwkvsTrainer) {
  const Settings settings = settings_from(
      {{"config", R"({"DATA": {"IMG_SIZE": 32}, "MODEL": {"VRWKV": {"POST_NORM": false, "SHIFT_PIXEL": 1}}})"}},
      "vrwkv4_large");
  EXPECT_THAT(std::tie(settings.model.image_size.width, settings.model.post_norm), FieldsAre(32, false));
  const auto shifted_by_two = [] {
    settings_from({{"config", R"({"MODEL": {"VRWKV": {"SHIFT_PIXEL": 2}}})"}}, "vrwkv4");
  };
  EXPECT_THAT(error_of(shifted_by_two), says("other results", "SHIFT_PIXEL '2'"));
}

TEST(Families, LoseTheirDecodersAndTeachers) {
  NamedTensors encoder = tensors_of(variant_settings("vit"));
  std::erase_if(encoder, [](const auto& item) { return item.first.starts_with("head."); });
  NamedTensors mae = encoder;
  mae.insert({{"mask_token", chirp({1, 1, 32}, 0)}, {"decoder_blocks.0.attn.qkv.weight", chirp({96, 32}, 0)}});
  EXPECT_FALSE(expect_family(mae, encoder, "MAE").settings.model.classes);

  NamedTensors proteus{{"token_head.0.weight", chirp({64}, 0)}};
  weights::add_with_prefix(proteus, "student.backbone.", encoder);
  weights::add_with_prefix(proteus, "teacher.backbone.", tensors_of(variant_settings("dinov2")));
  EXPECT_EQ(expect_family(proteus, encoder, "Proteus").settings.model.position_resize, "offset");
  expect_family(encoder, encoder, "Proteus", {{"args", R"({"target_model": "vit_base"})"}});
}

TEST(Families, TakeADistillationTokenThatNoHeadReadsAsARegister) {
  const auto deit = scrambled_model(variant_settings("distilled"));
  NamedTensors tensors = models::parameters_of(*deit);
  std::erase_if(tensors, [](const auto& item) { return item.first.starts_with("head_dist."); });
  const weights::Pretrained weights({.tensors = tensors});
  ModelSettings settings = small_settings("vit");
  settings.registers = 1;
  const auto model = create_backbone(settings);
  weights.load_into(*model, weights::Pretrained::Head::kLoad);
  const Backbone::Input input{.images = random_tensor({2, 3, 16, 16}, 1)};
  EXPECT_TRUE(is_near(model->embed(input), deit->embed(input).slice(1, 0, 64), 1e-5));
}

TEST(Families, ThatKeelLacksAreRefusedWithTheirKeys) {
  EXPECT_THAT(error_of([] { weights::Pretrained({.tensors = {{"layer1.0.conv1.weight", chirp({2}, 0)}}}); }),
              says("their keys are", "layer1.0.conv1.weight", "Give weights of", "DINOv2"));
  EXPECT_THAT(error_of([] { settings_from({{"config.json", R"({"hidden_act": "relu"})"}}); }), says("relu"));
  EXPECT_THAT(error_of([] { settings_from({{"config.json", R"({"global_pool": "avg"})"}}); }), says("global_pool"));
}

TEST(Notes, OfHuggingFaceGiveHeadsEpsPreprocessingAndNames) {
  const weights::Pretrained weights(
      {.tensors = as_hugging_face(small_settings("vit"), "vit."),
       .notes = {
           {"config.json",
            R"({"num_attention_heads": 4, "layer_norm_eps": 1e-5, "id2label": {"4": "e", "0": "a", "1": "b", "2": "c", "3": "d"}})"},
           {"preprocessor_config.json",
            R"({"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}, "resample": 3, "image_mean": [0.1, 0.2, 0.3], "image_std": 0.25})"}}});
  config::Config config({}, {"data.mean=0,0,1"});
  const std::string said = log_of([&] { weights.fill_settings(config); });
  EXPECT_THAT(said, testing::AllOf(says("Hugging Face's ViT", "model.head_size"), testing::Not(says("Assuming"))));
  const ModelSettings& model = config.settings().model;
  const DataSettings& data = config.settings().data;
  EXPECT_THAT(std::tie(model.head_size, model.norm_eps, model.image_size.width), FieldsAre(16, 1e-5, 32));
  EXPECT_THAT(std::tie(data.crop_ratio, data.fit, data.interpolation, data.mean[2], data.std[2]),
              FieldsAre(0.8, "crop", "bicubic", 1, 0.25));
  EXPECT_THAT(weights.weights().class_names, testing::ElementsAre("a", "b", "c", "d", "e"));

  // As keel export stores them: with a table of 16 pixels, and settings for 32.
  const weights::Pretrained exported(
      {.tensors = weights.weights().tensors, .settings = config::to_stored(config.settings())});
  config::Config again;
  exported.fill_settings(again);
  again.resolve_classes(5);
  EXPECT_EQ(again.settings().model.image_size.width, 32);
  EXPECT_THAT(
      log_of([&] { exported.load_into(*create_backbone(again.settings().model), weights::Pretrained::Head::kLoad); }),
      says("resized pos_embed", "16 x 16", "plain"));
}

TEST(Notes, OfTimmAndNewVrwkvGiveThePreprocessing) {
  const Settings timm = settings_from(
      {{"config.json", R"({"architecture": "vit_tiny_patch16_224", "model_args": {"num_heads": 2}, "pretrained_cfg": {
      "input_size": [3, 8, 32], "mean": [0.5, 0.5, 0.5], "crop_pct": 0.9, "crop_mode": "squash"}})"}});
  EXPECT_THAT(std::tie(timm.model.head_size, timm.model.image_size.height, timm.data.mean[1], timm.data.crop_ratio,
                       timm.data.fit),
              FieldsAre(32, 8, 0.5, 0.9, "stretch"));
  const DataSettings data =
      settings_from({{"config", R"({"DATA": {"INTERPOLATION": "bilinear"}, "TEST": {"CROP": false}})"}}, "vrwkv7").data;
  EXPECT_THAT(std::tie(data.interpolation, data.crop_ratio, data.fit), FieldsAre("bilinear", 1, "stretch"));
}

/// The keys that Keel asks for.
std::vector<std::string> asked_of(const NamedTensors& tensors, const NoteTexts& notes = {}) {
  Weights weights{.tensors = tensors, .notes = notes};
  std::vector<std::string> keys;
  for (const weights::MissingSetting& question : weights::recognise(weights).missing) {
    keys.insert(keys.end(), question.keys.begin(), question.keys.end());
  }
  return keys;
}

TEST(Notes, WithAValueThatKeelCannotUseAreRefusedOrAskedAbout) {
  const NamedTensors tensors = tensors_of(variant_settings("distilled"));
  ASSERT_THAT(asked_of(tensors), testing::IsEmpty());
  for (const std::string value : {"[]", "{}", "\"x\"", "-3", "1e300", "[[1], {}, -1]", R"({"height": -1, "0": 1})"}) {
    for (const auto& [note, opening] : Rewrites{{"config.json", R"({"num_attention_heads":)"},
                                                {"config.json", R"({"layer_norm_eps":)"},
                                                {"config.json", R"({"image_size":)"},
                                                {"config.json", R"({"model_type":)"},
                                                {"config.json", R"({"architecture":)"},
                                                {"config.json", R"({"pretrained_cfg": {}, "global_pool":)"},
                                                {"preprocessor_config.json", R"({"image_mean":)"},
                                                {"preprocessor_config.json", R"({"size":)"},
                                                {"preprocessor_config.json", R"({"size": 16, "crop_size":)"},
                                                {"preprocessor_config.json", R"({"resample":)"},
                                                {"preprocessor_config.json", R"({"do_resize":)"},
                                                {"args", R"({"input_size":)"},
                                                {"args", R"({"gp": null, "crop_pct":)"}}) {
      const NoteTexts notes{{note, std::string(opening).append(value).append("}")}};
      bool is_ignored = false;
      error_of([&] { is_ignored = asked_of(tensors, notes).empty(); });
      EXPECT_FALSE(is_ignored) << opening << value;
    }
  }
}

// The defaults are those of transformers' classes.
TEST(Notes, OfAProcessorHaveTheDefaultsOfItsClass) {
  const auto data_of = [](const std::string& text) { return settings_from({{"preprocessor_config.json", text}}).data; };
  const DataSettings vit = data_of(R"({"image_processor_type": "ViTImageProcessorFast", "size": 32, "crop_size": 16})");
  EXPECT_THAT(std::tie(vit.crop_ratio, vit.fit, vit.interpolation, vit.std[0]),
              FieldsAre(1, "stretch", "bilinear", 0.5));
  const DataSettings deit = data_of(R"({"feature_extractor_type": "DeiTFeatureExtractor"})");
  EXPECT_THAT(std::tie(deit.crop_ratio, deit.fit, deit.interpolation), FieldsAre(0.875, "stretch", "bicubic"));
  const DataSettings bit = data_of(R"({"image_processor_type": "BitImageProcessor", "size": 256})");
  EXPECT_THAT(std::tie(bit.crop_ratio, bit.fit, bit.mean[0]), FieldsAre(0.875, "crop", 0.48145466));
}

TEST(Notes, ThatResizeInAnotherWayAreAskedAbout) {
  const NamedTensors tensors = tensors_of(variant_settings("distilled"));
  for (const char* text : {R"({"size": {"shortest_edge": 16}})", R"({"size": 16, "do_resize": false})",
                           R"({"size": {"shortest_edge": 16, "longest_edge": 20}, "crop_size": 16})",
                           R"({"size": {"height": 16, "width": 32}, "crop_size": 16})"}) {
    EXPECT_THAT(asked_of(tensors, {{"preprocessor_config.json", text}}), testing::Contains("data.fit")) << text;
  }
  EXPECT_THAT(asked_of(tensors, {{"config.json", R"({"pretrained_cfg": {"crop_mode": "border"}})"}}),
              testing::ElementsAre("data.fit"));
  EXPECT_THAT(asked_of(tensors, {{"args", R"({"input_size": 18})"}}), testing::ElementsAre("model.image_size"));
  EXPECT_THAT(error_of([] { settings_from({{"config.json", R"({"image_size": 32})"}}); }),
              says("4 x 4 patches", "image_size '32'"));
}

TEST(Notes, OfACheckpointCanSettleTheNormalisation) {
  const NamedTensors tensors = tensors_of(variant_settings("vit"));
  EXPECT_THAT(asked_of(tensors), testing::ElementsAre("data.mean", "data.std"));
  EXPECT_THAT(asked_of(tensors, {{"args", R"({"distillation_type": "none"})"}}), testing::IsEmpty());
  const NoteTexts of_timm{{"args", R"({"model": "vit_tiny_patch16_224.augreg", "gp": null, "crop_pct": null,
      "interpolation": "", "model_kwargs": {"num_heads": 4}, "mean": [0.1, 0.2, 0.3], "std": [1, 1, 1]})"}};
  EXPECT_THAT(asked_of(tensors, of_timm), testing::IsEmpty());
  EXPECT_EQ(settings_from(of_timm).data.mean[2], 0.3);
  EXPECT_EQ(settings_from(of_timm).model.head_size, 16);
}

TEST(Families, AlwaysStateHowImagesFit) {
  for (const std::string& variant : kVariants) {
    EXPECT_EQ(settings_from({}, variant).data.fit, variant == "dinov3" || variant == "siglip" ? "stretch" : "crop")
        << variant;
  }
}

TEST(Dinov2, IsUsedAt224PixelsThoughItsTableIsOf518) {
  const auto original = scrambled_model({.arch = "vit",
                                         .image_size = {518, 518},
                                         .patch_size = 14,
                                         .width = 64,
                                         .depth = 1,
                                         .head_size = 64,
                                         .layer_scale = 1,
                                         .mask_token = true,
                                         .position_resize = "offset"});
  const weights::Pretrained weights({.tensors = models::parameters_of(*original)});
  config::Config config;
  EXPECT_THAT(log_of([&] { weights.fill_settings(config); }), says("DINOv2", "model.image_size=224"));
  const auto loaded = create_backbone(config.settings().model);
  weights.load_into(*loaded, weights::Pretrained::Head::kLoad);
  EXPECT_EQ(models::parameters_of(*loaded).at("pos_embed").size(1), 257);
  const Backbone::Input input{.images = random_tensor({1, 3, 224, 224}, 1)};
  EXPECT_TRUE(is_near(loaded->embed(input), original->embed(input), 1e-6));
}

TEST(ImageNet, HasTheIdsOfIlsvrcInOrder) {
  const std::vector<std::string>& ids = weights::imagenet_ids();
  EXPECT_THAT(std::tie(ids.front(), ids[340], ids.back()), FieldsAre("n01440764", "n02391049", "n15075141"));
  const fs::path list = reference_file("data/imagenet-sample/synsets.txt");
  KEEL_SKIP_WITHOUT(list);
  EXPECT_EQ(ids, split(trim(contents(list)), '\n'));
}

TEST(Families, KeepTheClassRowOfAPlainVitWhoseTableHappensToBeSquareUnlessItsSizeIsStated) {
  ModelSettings oblong = small_settings("vit");
  oblong.image_size = {12, 20};  // 15 patches and the class token
  Weights bare{.tensors = tensors_of(oblong)};
  Weights described = bare;
  const weights::Recognised assumed = weights::recognise(bare);
  EXPECT_TRUE(assumed.settings.model.class_position);
  EXPECT_EQ(assumed.settings.model.image_size, oblong.image_size);
  EXPECT_THAT(assumed.assumptions, testing::Contains("model.class_position=true"));

  described.notes["args"] = R"({"input_size": 16})";
  EXPECT_FALSE(weights::recognise(described).settings.model.class_position);
}

TEST(Families, LeaveARegisteredBackboneItsOwnKeysAndSize) {
  const auto infer = [](NamedTensors& tensors) -> std::optional<Architecture::Inferred> {
    if (!tensors.contains("decoder.of_my_own")) return std::nullopt;
    return Architecture::Inferred{};
  };
  register_backbone({.name = "vit_with_decoder", .infer = infer});
  Weights weights{
      .tensors = rewritten(tensors_of(small_settings("vit")), {{"qkv", "mixer"}, {"norm.bias", "decoder.of_my_own"}})};
  const NamedTensors before = weights.tensors;
  const ModelSettings found = weights::recognise(weights).settings.model;
  EXPECT_EQ(found.arch, "vit_with_decoder");
  EXPECT_TRUE(same_bits(weights.tensors, before));
  EXPECT_EQ(weights::size_of_positions(weights.tensors, found), found.image_size);
}

}  // namespace
}  // namespace keel::test
