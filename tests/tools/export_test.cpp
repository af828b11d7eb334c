#include <torch/csrc/jit/serialization/pickle.h>

#include "config/stored.h"
#include "io/keel_file.h"
#include "io/safetensors.h"
#include "models/registry.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

class Export : public Workbench {
 protected:
  Export() { fs::copy(source_file("tests/fixtures/format1"), folder.path(), fs::copy_options::recursive); }

  [[nodiscard]] std::string prediction(const std::string& weights, const Words& more = {}) const {
    skip_without_opencv();  // the images are PGM files
    return succeed(Words{"predict", weights, "data/val/dark", "--logits"} + more).out;
  }
};

TEST_F(Export, SafetensorsStandForTheRunWithItsNamesAndPreprocessing) {
  const auto row = json_lines(succeed({"export", "run", "--out", "x.safetensors", "--json"}).out).at(0);
  const Weights exported = read_weights(folder / "x.safetensors");
  const Weights saved = read_weights(run("run").model());
  EXPECT_TRUE(same_bits(exported.tensors, saved.tensors));
  EXPECT_EQ(exported.class_names, saved.class_names);
  EXPECT_EQ(exported.trained_on, saved.trained_on);
  EXPECT_EQ(row["tensors"], saved.tensors.size());
  EXPECT_EQ(prediction("x.safetensors"), prediction("run"));
}

TEST_F(Export, APthHoldsTheChosenWeightsAndOpensInLibTorch) {
  succeed({"export", "run", "--out", "x.pth", "--best", "--ema"});
  const std::string bytes = contents(folder / "x.pth");
  NamedTensors loaded;
  const c10::IValue dict = torch::jit::pickle_load({bytes.begin(), bytes.end()});
  for (const auto& entry : dict.toGenericDict()) loaded[entry.key().toStringRef()] = entry.value().toTensor();
  EXPECT_TRUE(same_bits(loaded, read_weights(folder / "run", {.best = true, .ema = true}).tensors));
  EXPECT_FALSE(same_bits(loaded, read_weights(folder / "run").tensors));
}

TEST_F(Export, TakesTypedSettingsThatFitTheWeights) {
  const Words larger{"model.image_size=8", "data.crop_ratio=0.5"};
  succeed(Words{"export", "run", "--out", "x.safetensors"} + larger);
  EXPECT_EQ(prediction("x.safetensors"), prediction("run", larger));
  EXPECT_THAT(keel({"export", "run", "--out", "y.pth", "model.depth=7"}).err, says("does not fit the model"));
  EXPECT_FALSE(path_exists(folder / "y.pth"));
}

TEST_F(Export, ReplacesNeitherItsSourceNorTheFilesOfARun) {
  fs::copy(run("run").model(), folder / "x.safetensors");
  fs::create_symlink("x.safetensors", folder / "link.safetensors");
  EXPECT_TRUE(fails_with(keel({"export", "link.safetensors", "--out", "./x.safetensors"}), 2, {"would replace"}));
  for (const char* out : {"run/model.safetensors", "run/checkpoints/best.safetensors"}) {
    EXPECT_TRUE(fails_with(keel({"export", "x.safetensors", "--out", out}), 2, {"a run keeps for its own"}));
  }
  EXPECT_TRUE(fails_with(keel({"export", "run", "--out", "run/config.yaml"}), 2, {".safetensors or .pth"}));
  EXPECT_TRUE(fails_with(keel({"export", "run", "--out", "absent/x.pth"}), 2, {"folder does not exist"}));
}

TEST_F(Export, PrintsTheLinesThatLoadTheFile) {
  EXPECT_THAT(succeed({"export", "run", "--out", R"(a"\b.pth)"}).out, says(R"(keel_torch.load("a\"\\b.pth"))"));
}

TEST_F(Export, AModelFolderIsReadBackAsTheSameModel) {
  for (const std::string library : {"timm", "transformers"}) {
    succeed({"export", "run", "--out", library + ".v1/", "--for", library});
    EXPECT_EQ(prediction(library + ".v1"), prediction("run"));
    EXPECT_THAT(contents(folder / (library + ".v1") / "README.md"), says("library_name: " + library, "  dark\n"));
  }
}

TEST_F(Export, WarnsThatTransformersPoolsTheClassTokenOfADinov3) {
  for (const std::string pool : {"class", "normed_mean"}) {
    ModelSettings model = small_settings("vit");
    model.positions = "rope";
    model.pool = pool;
    io::write_keel_file(folder / "rotary.safetensors", models::parameters_of(*create_backbone(model)),
                        {.settings = config::to_stored({.model = model}, config::keys_of_weights())});
    const Exit exit = succeed({"export", "rotary.safetensors", "--out", pool, "--for", "transformers"});
    EXPECT_EQ(exit.err.find("pooler_output is the class token") != std::string::npos, pool != "class");
  }
}

TEST_F(Export, AModelFolderReplacesNothingAndIsWholeOrAbsent) {
  EXPECT_TRUE(fails_with(keel({"export", "run", "--out", "run"}), 2, {"not empty"}));
  EXPECT_TRUE(fails_with(keel({"export", "run", "--out", "x.pth", "--for", "timm"}), 2, {"Leave out --for"}));
  EXPECT_TRUE(fails_with(keel({"export", "vrwkv7", "--out", "x"}), 2, {"only hold a ViT", "keel-torch"}));
  EXPECT_TRUE(fails_with(keel({"export", "run", "--out", "x", "model.norm_eps=1e-12"}), 2, {"--for transformers"}));
  EXPECT_FALSE(path_exists(folder / "x"));
  folder.write("x/.gitattributes", "kept");
  surroundings.file_size_limit = 2000;
  EXPECT_TRUE(fails_with(keel({"export", "run", "--out", "x"}), 1, {"cannot write x/model.safetensors"}));
  EXPECT_EQ(list_folder(folder / "x").size(), 1);
}

TEST_F(Export, ReplacesNoShardOfItsSource) {
  io::write_safetensors(folder / "shard.safetensors", read_weights(folder / "run").tensors);
  nlohmann::json index;
  for (const auto& item : read_tensors(folder / "shard.safetensors")) {
    index["weight_map"][item.first] = "shard.safetensors";
  }
  folder.write("index.json", index.dump());
  EXPECT_TRUE(fails_with(keel({"export", "index.json", "--out", "shard.safetensors"}), 2, {"would replace"}));
}

TEST_F(Export, AFullDiskLeavesTheOldFileWhole) {
  folder.write("x.pth", "old");
  surroundings.file_size_limit = 2000;
  EXPECT_TRUE(fails_with(keel({"export", "run", "--out", "x.pth"}), 1, {"cannot write x.pth"}));
  EXPECT_EQ(contents(folder / "x.pth"), "old");
  EXPECT_FALSE(path_exists(folder / "x.pth.partial"));
}

}  // namespace
}  // namespace keel::test
