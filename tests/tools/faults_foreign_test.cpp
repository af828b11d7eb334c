// Weights that come from other programs, or go to them, are read as the same model or refused.
#include <ATen/ops/from_blob.h>
#include <ATen/ops/tensor.h>

#include <list>

#include "core/progress.h"
#include "hub/remote.h"
#include "io/pth/pth.h"
#include "io/safetensors.h"
#include "models/registry.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/mock_server.h"
#include "support/models.h"
#include "support/tensors.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

class FaultsForeign : public Workspace {
 protected:
  using Renamings = std::vector<std::pair<std::string, std::string>>;

  FaultsForeign() { folder.write("x.png", encoded(image, ".png")); }

  /// With one head, as Keel takes a width of 64 to have.
  static std::shared_ptr<Backbone> vit(const std::string& variant = "vit") {
    ModelSettings settings = variant_settings(variant);
    settings.head_size = 64;
    return scrambled_model(settings);
  }

  static NamedTensors renamed(const NamedTensors& tensors, const Renamings& renamings) {
    NamedTensors result;
    for (const auto& [key, tensor] : tensors) {
      std::string name = key;
      for (const auto& [from, to] : renamings) {
        if (const auto place = name.find(from); place != std::string::npos) name.replace(place, from.size(), to);
      }
      result[name] = tensor;
    }
    return result;
  }

  /// As the state dict of ViTForImageClassification in transformers 5.
  static NamedTensors as_transformers_5(const Backbone& model) {
    NamedTensors tensors;
    for (const auto& [key, tensor] : models::parameters_of(model)) {
      if (key.find("qkv") == std::string::npos) {
        tensors[key] = tensor;
        continue;
      }
      int third = 0;
      for (const char* part : {"attention.q_proj", "attention.k_proj", "attention.v_proj"}) {
        tensors.merge(renamed({{key, tensor.chunk(3)[third++]}}, {{"attn.qkv", part}}));
      }
    }
    return renamed(tensors, {{"blocks.", "vit.layers."},
                             {"attn.proj", "attention.o_proj"},
                             {"norm.", "vit.layernorm."},
                             {"norm1", "layernorm_before"},
                             {"norm2", "layernorm_after"},
                             {"pos_embed", "vit.embeddings.position_embeddings"},
                             {"patch_embed.proj", "vit.embeddings.patch_embeddings.projection"},
                             {"cls_token", "vit.embeddings.cls_token"},
                             {"head.", "classifier."}});
  }

  /// A ViT in the folder model/, under the names that every release of Keel reads.
  void write_folder(const nlohmann::json& config, const nlohmann::json& processor = {}) const {
    folder.write("model/config.json", config.dump());
    fs::remove(folder / "model/preprocessor_config.json");
    if (!processor.is_null()) folder.write("model/preprocessor_config.json", processor.dump());
    io::write_safetensors(folder / "model/model.safetensors", models::parameters_of(*vit()));
  }

  [[nodiscard]] Exit predict(const std::string& weights, const Words& more = {}) const {
    return keel(Words{"predict", weights, "x.png", "--logits", "--json"} + more);
  }

  /// The model gets `scale` times the pixels' values, plus `shift`.
  void expect_logits(const Exit& exit, Backbone& model, double scale, double shift) {
    ASSERT_EQ(exit.status, 0) << exit;
    const at::Tensor pixels = at::from_blob(image.pixels.data(), {1, 16, 16, 3}, at::kByte).permute({0, 3, 1, 2});
    const at::Tensor expected = model.forward({.images = pixels.mul(scale).add(shift)})[0];
    const auto logits = json_lines(exit.out).at(0).at("logits").get<std::vector<float>>();
    EXPECT_TRUE(is_near(at::tensor(logits), expected, 1e-4));  // fp32, and transformers' eps of 1e-12 for 1e-6
  }

  data::Image image = noise_image({.height = 16, .width = 16}, 1);
  Words halves{"data.mean=0.5", "data.std=0.5"};
};

TEST_F(FaultsForeign, AnExportedPthKeepsTheRunsMeanAndStd) {
  train("run", {"data.mean=0.1,0.2,0.3", "data.std=0.9", "train.steps=1"});
  succeed({"export", "run", "--out", "x.pth"});
  EXPECT_EQ(predict("x.pth").out, succeed({"predict", "run", "x.png", "--logits", "--json"}).out);
}

TEST_F(FaultsForeign, AnExportedPthKeepsClassesThatAreNamedByNumbers) {
  write_classes(folder, "twelve/train", {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11"}, 3);
  train("run", {"data.root=twelve", "data.holdout=0", "train.steps=1"});
  succeed({"export", "run", "--out", "x.pth"});
  EXPECT_EQ(succeed({"predict", "x.pth", "x.png", "--top", "12"}).out,
            succeed({"predict", "run", "x.png", "--top", "12"}).out);
}

TEST_F(FaultsForeign, APthThatKeelExportedWithoutADescriptionPredictsAsItDid) {
  io::write_pth(folder / "old.pth", models::parameters_of(*vit()));
  const Exit exit = predict("old.pth", {"data.mean=0.5"});
  EXPECT_EQ(exit.status, 0) << exit;
  EXPECT_EQ(exit.out, predict("old.pth", {"data.mean=0.5", "data.std=0.229,0.224,0.225"}).out);
}

TEST_F(FaultsForeign, RopeVitIsNotTakenForDeit3) {
  const auto model = vit("deit3");
  const auto config = [&](const std::string& name) {
    const nlohmann::json data{{"mean", {0.5, 0.5, 0.5}}, {"std", {0.5, 0.5, 0.5}}};
    const nlohmann::json json{{"architecture", name}, {"model_args", {{"num_heads", 1}}}, {"pretrained_cfg", data}};
    folder.write("model/config.json", json.dump());
  };
  config("vit_small_patch16_rope_ape_224");
  io::write_safetensors(folder / "model/model.safetensors",
                        renamed(models::parameters_of(*model), {{"ls1.gamma", "gamma_1"}, {"ls2.gamma", "gamma_2"}}));
  EXPECT_TRUE(fails_with(predict("model"), 2, {"vit_small_patch16_rope_ape_224"}));
  config("deit3_small_patch16_224");
  expect_logits(predict("model"), *model, 2.0 / 255, -1);

  fs::copy(folder / "model/model.safetensors", folder / "bare.safetensors");
  EXPECT_TRUE(fails_with(predict("bare.safetensors", halves), 2, {"RoPE-ViT", "model.arch=vit"}));
  expect_logits(predict("bare.safetensors", halves + Words{"model.arch=vit"}), *model, 2.0 / 255, -1);
}

TEST_F(FaultsForeign, AnEntryThatKeelDoesNotReadIsNamedInARefusal) {
  const nlohmann::json plain{{"model_type", "vit"}}, processor{{"size", 16}};
  for (const auto& [config, entry] : std::vector<std::pair<std::string, std::string>>{
           {R"({"model_type": "vit", "rope_theta": 100})", "rope_theta"},
           {R"({"model_type": "eurovit"})", "eurovit"},
           {R"({"model_type": "vit", "architectures": ["ViTForRanking"]})", "ViTForRanking"},
           {R"({"model_type": "vit", "num_hidden_layers": 2})", "num_hidden_layers"},
           {R"({"model_type": "vit", "problem_type": "regression"})", "problem_type"},
           {R"({"architecture": "vit_tiny_patch16_224", "model_args": {"act_layer": "relu"}})", "act_layer"},
           {R"({"architecture": "vit_tiny_patch16_224", "model_args": {"attn_layer": "diff"}})", "attn_layer"},
           {R"({"architecture": "vit_tiny_patch16_224", "pretrained_cfg": {"is_bgr": true}})", "is_bgr"}}) {
    write_folder(nlohmann::json::parse(config), processor);
    EXPECT_TRUE(fails_with(predict("model"), 2, {"config.json", entry}));
  }
  write_folder(plain, {{"size", 16}, {"do_flip_channel_order", true}});
  EXPECT_TRUE(fails_with(predict("model"), 2, {"preprocessor_config.json", "do_flip_channel_order"}));
  write_folder(plain, {{"size", 16}, {"image_processor_type", "ConvNextImageProcessor"}});
  EXPECT_TRUE(fails_with(predict("model"), 2, {"ConvNextImageProcessor"}));
}

TEST_F(FaultsForeign, AValueThatKeelCannotFollowStopsUntilTheUserChoosesAnother) {
  write_folder({{"model_type", "vit"}}, {{"size", 16}, {"resample", 1}});
  EXPECT_TRUE(fails_with(predict("model"), 2, {"resample '1'", "data.interpolation="}));
  expect_logits(predict("model", {"data.interpolation=bicubic"}), *vit(), 2.0 / 255, -1);
}

TEST_F(FaultsForeign, AProcessorsRescalingIsHonoured) {
  write_folder({{"model_type", "vit"}},
               {{"size", 16}, {"rescale_factor", 1 / 127.5}, {"image_mean", 1}, {"image_std", 0.5}});
  expect_logits(predict("model"), *vit(), 2 / 127.5, -2);
  write_folder({{"model_type", "vit"}}, {{"size", 16}, {"do_rescale", false}, {"image_mean", 120}, {"image_std", 60}});
  expect_logits(predict("model"), *vit(), 1.0 / 60, -2);
}

TEST_F(FaultsForeign, ABareVitStopsWithTheLineToAdd) {
  io::write_safetensors(folder / "vit.safetensors", models::parameters_of(*vit()));
  EXPECT_TRUE(fails_with(predict("vit.safetensors"), 2, {"mean and std", "Add data.mean=0.5 data.std=0.5"}));
  EXPECT_TRUE(fails_with(predict("vit.safetensors", {"data.mean=0.5"}), 2, {"data.std=0.5"}));
  expect_logits(predict("vit.safetensors", halves), *vit(), 2.0 / 255, -1);

  const Words distill{"distill", "small.yaml", "output=run", "train.steps=1"};
  EXPECT_TRUE(fails_with(keel(distill + Words{"distill.teacher=vit.safetensors"}), 2, {"keel export", "data.mean="}));
  succeed(Words{"export", "vit.safetensors", "--out", "teacher.safetensors"} + halves);
  succeed(distill + Words{"distill.teacher=teacher.safetensors"});
}

TEST_F(FaultsForeign, ARunGoesOnWithTheBareTeacherThatItHas) {
  io::write_safetensors(folder / "vit.safetensors", models::parameters_of(*vit()));
  succeed({"export", "vit.safetensors", "--out", "assumed.safetensors", "data.mean=0.485,0.456,0.406",
           "data.std=0.229,0.224,0.225"});
  const Words distill{"distill", "small.yaml", "output=run", "train.steps=2"};
  succeed(distill + Words{"distill.teacher=assumed.safetensors", "train.stop_after=1"});
  EXPECT_THAT(succeed(distill + Words{"distill.teacher=vit.safetensors"}).err, says("resuming after step 1"));
}

// As FlexiViT's: 16 rows, which are also those of a class token and 3 x 5 patches.
TEST_F(FaultsForeign, APositionTableThatCanBeReadInTwoWaysIsAskedAbout) {
  ModelSettings settings = small_settings("vit");
  settings.head_size = 64;
  settings.class_position = false;
  const auto model = scrambled_model(settings);
  io::write_safetensors(folder / "flexi.safetensors", models::parameters_of(*model));
  EXPECT_TRUE(fails_with(predict("flexi.safetensors", halves), 2, {"model.image_size=", "model.class_position="}));
  const Words answers{"model.image_size=16", "model.class_position=false"};
  expect_logits(predict("flexi.safetensors", halves + answers), *model, 2.0 / 255, -1);
}

TEST_F(FaultsForeign, APresetDoesNotOverruleTheHeadsOfTheWeights) {
  write_folder({{"model_type", "vit"}, {"num_attention_heads", 4}}, {{"size", 16}});
  const Exit exit =
      keel({"train", "vit_tiny", "model.weights=model", "model.width=64", "model.depth=4", "model.patch_size=4",
            "model.image_size=16", "data.root=data", "train.batch_size=4", "train.steps=1"});
  EXPECT_TRUE(fails_with(exit, 2, {"model.head_size is 64", "model.head_size=16"}));
}

TEST_F(FaultsForeign, KeysUnderWrappersAndInTransformers5sNamingAreRead) {
  const auto model = vit();
  const NamedTensors plain = models::parameters_of(*model);
  NamedTensors lightning = renamed(plain, {{"", "model."}});
  lightning["criterion.weight"] = chirp({5}, 0);
  for (const NamedTensors& tensors :
       {lightning, renamed(plain, {{".attn.", "._orig_mod.attn."}, {".mlp.", "._orig_mod.mlp."}}),
        renamed(plain, {{"", "timm_model."}}), as_transformers_5(*model),
        renamed(as_transformers_5(*model), {{"", "model._orig_mod."}})}) {
    SCOPED_TRACE(tensors.rbegin()->first);
    io::write_safetensors(folder / "wrapped.safetensors", tensors);
    expect_logits(predict("wrapped.safetensors", halves), *model, 2.0 / 255, -1);
  }
  lightning["temperature"] = chirp({1}, 0);  // which may scale the logits
  io::write_safetensors(folder / "wrapped.safetensors", lightning);
  EXPECT_EQ(predict("wrapped.safetensors", halves).status, 2);
}

TEST_F(FaultsForeign, AHubThatLimitsItsRateIsLeftAloneForAsLongAsItSays) {
  if (!hub::can_download()) skip_test("this build has no libcurl");
  io::write_safetensors(folder / "made", models::parameters_of(*scrambled_model(small_settings("vrwkv7"))));
  const std::string bytes = contents(folder / "made"), hash = hub::hash_of(folder / "made", hub::HashKind::kSha256);
  std::optional<Stopwatch> window;
  int refused = 0;
  MockServer hub([&](const HttpRequest& request) -> HttpAnswer {
    if (!window) window.emplace();
    if (window->seconds() < 4) {  // longer than all the pauses of a client that is not told
      ++refused;
      return {.status = 429, .headers = {{"RateLimit", R"("api";r=9;t=200, "resolvers";r=0;t=4)"}}};
    }
    if (!request.target.ends_with("/model.safetensors")) return {.status = 404};
    return {.headers = {{"X-Repo-Commit", std::string(40, 'a')}, {"ETag", hash}}, .body = bytes};
  });
  surroundings.environment.insert({{"HF_ENDPOINT", hub.url()},
                                   {"HF_HUB_CACHE", folder / "cache"},
                                   {"HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"},
                                   {"HF_HUB_OFFLINE", "0"},
                                   {"no_proxy", "127.0.0.1"}});
  EXPECT_THAT(succeed({"export", "hf:a/b", "--out", "x.pth"}).err, says("Trying again in 5 s"));
  hub.stop();
  EXPECT_EQ(refused, 1);
}

TEST_F(FaultsForeign, TwoExportsToOneNameHaveATemporaryFileEach) {
  train("run", {"train.steps=1"});
  succeed({"export", "run", "--out", "alone.pth"});
  {
    AtomicFile other(folder / "x.pth");  // an export that is half done
    other.write("the first half");
    succeed({"export", "run", "--out", "x.pth"});
    EXPECT_TRUE(contents(folder / "x.pth") == contents(folder / "alone.pth"));
    other.write(", and the second");
    other.commit();
    EXPECT_EQ(contents(folder / "x.pth"), "the first half, and the second");
  }
  std::list<Process> exports;
  for (int i = 0; i < 2; ++i) exports.emplace_back(Words{"export", "run", "--out", "x.pth"}, surroundings);
  for (Process& process : exports) EXPECT_EQ(process.wait().status, 0);
  EXPECT_TRUE(contents(folder / "x.pth") == contents(folder / "alone.pth"));
  for (const auto& entry : list_folder(folder.path())) EXPECT_NE(entry.path().extension(), ".partial");
}

TEST_F(FaultsForeign, ZipModeDoesNotTrainOnTheFolderBesideTheArchive) {
  folder.write("data/train.zip", "other images");
  EXPECT_TRUE(fails_with(keel(training("run") + Words{"--zip"}), 2, {"--zip", "train/ beside train.zip"}));
}

}  // namespace
}  // namespace keel::test
