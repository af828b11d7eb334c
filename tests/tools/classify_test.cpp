// keel eval and keel predict
#include <ATen/ATen.h>

#include "io/safetensors.h"
#include "models/registry.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/models.h"
#include "support/tensors.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

using Eval = Workspace;
using Predict = Workspace;

TEST_F(Eval, RepeatsTheRunsOwnFiguresForEveryKindOfWeights) {
  train("run", {"data.mean=0.3", "data.crop_ratio=0.7"});
  const auto evaluations = rows("run", "eval");
  const auto expect_loss = [&](const Words& arguments, const nlohmann::json& loss) {
    const nlohmann::json result = json_lines(succeed(Words{"eval", "--json"} + arguments).out).at(0);
    EXPECT_EQ(result.at("images"), 9);
    EXPECT_EQ(result.at("top5"), 100);
    EXPECT_NEAR(result.at("loss"), loss, 1e-6) << testing::PrintToString(arguments);
  };
  const nlohmann::json& last = evaluations.at(1);
  expect_loss({"run"}, last.at("loss"));
  expect_loss({"run", "--ema"}, last.at("ema_loss"));
  expect_loss({"run", "--best"}, evaluations.at(last.at("top1") > evaluations[0].at("top1") ? 1 : 0).at("loss"));
  expect_loss({"run/model.safetensors", "data.root=data", "train.micro_batch=2"}, last.at("loss"));
  expect_loss({"run/checkpoints/step-00000010.safetensors", "data.root=data"}, evaluations[0].at("loss"));

  io::write_safetensors(folder / "bare.safetensors", read_tensors(run("run").model()));
  expect_loss({"bare.safetensors", "data.root=data", "data.mean=0.3", "data.crop_ratio=0.7"}, last.at("loss"));
}

TEST_F(Eval, TakesTheFirstCheckpointThatReachedTheBestAccuracy) {
  train("run", {"train.epochs=6"});
  const auto evaluations = rows("run", "eval");
  const auto best = std::ranges::max_element(evaluations, {}, [](const auto& row) -> double { return row.at("top1"); });
  ASSERT_NE(best->at("step"), 60);
  EXPECT_NEAR(json_lines(succeed({"eval", "run", "--best", "--json"}).out).at(0).at("loss"), best->at("loss"), 1e-6);
}

TEST_F(Eval, AndPredictFailWhereTheOutputsAreNotFinite) {
  train("run", {"train.steps=1"});
  EXPECT_TRUE(fails_with(keel({"eval", "run", "data.std=1e-44"}), 1, {"not finite"}));
  EXPECT_TRUE(fails_with(keel({"predict", "run", "data/val/a", "data.std=1e-44"}), 1, {"a/0.png are not finite"}));
}

TEST_F(Eval, RefusesWeightsThatAreUnreadableOrOfOtherClasses) {
  io::write_safetensors(folder / "five", models::parameters_of(*create_backbone(small_settings("vrwkv6"))));
  folder.write("cut", contents(folder / "five").substr(0, 100'000));
  EXPECT_TRUE(fails_with(keel({"eval", "five", "data.root=data"}), 2, {"5 classes", "the data has 3"}));
  EXPECT_TRUE(fails_with(keel({"eval", "five"}), 2, {"data.root is not set"}));
  EXPECT_TRUE(fails_with(keel({"eval", "cut", "data.root=data"}), 2, {"cut short"}));
  EXPECT_TRUE(fails_with(keel({"eval", "absent"}), 2, {"cannot read absent"}));
}

TEST_F(Predict, GivesTheModelsLogitsForTheNormalisedPixels) {
  const auto model = scrambled_model(small_settings("vrwkv7"));
  io::write_safetensors(folder / "bare", models::parameters_of(*model));
  data::Image image = noise_image({.height = 16, .width = 16}, 1);
  folder.write("x=1.png", encoded(image, ".png"));
  const at::Tensor pixels = at::from_blob(image.pixels.data(), {1, 16, 16, 3}, at::kByte).div(255);
  const at::Tensor normalised = (pixels - at::tensor({0.485F, 0.456F, 0.406F})) / at::tensor({0.229F, 0.224F, 0.225F});
  const at::Tensor expected = model->forward({.images = normalised.permute({0, 3, 1, 2})})[0];

  const Exit exit = succeed({"predict", "bare", "x=1.png", "--top", "2", "--logits", "--json"});
  EXPECT_THAT(exit.err, says("its keys are those of vrwkv7", "Assuming"));
  const nlohmann::json row = json_lines(exit.out).at(0);
  EXPECT_EQ(row.at("image"), "x=1.png");
  EXPECT_TRUE(is_near(at::tensor(row.at("logits").get<std::vector<float>>()), expected, 1e-5));
  ASSERT_EQ(row.at("top").size(), 2U);
  EXPECT_EQ(row.at("top")[0].at("index"), expected.argmax().item<std::int64_t>());
  EXPECT_NEAR(row.at("top")[0].at("probability"), expected.softmax(0).max().item<double>(), 1e-5);
}

TEST_F(Predict, NamesTheClassesOfFilesAndFoldersInOrderAndPassesDamagedFiles) {
  train("run", {"train.epochs=4"});
  folder.write("bad.jpg", "");
  const Exit exit = keel({"predict", "run", "data/val/c/1.png", "bad.jpg", "data/val/a", "--json"});
  EXPECT_TRUE(fails_with(exit, 1, {"1 of 5 images could not be read"}));
  EXPECT_THAT(exit.err, says("bad.jpg is empty"));
  std::string labels;
  for (const nlohmann::json& row : json_lines(exit.out)) labels += row.at("top").at(0).at("label").get<std::string>();
  EXPECT_EQ(labels, "caaa");
  EXPECT_TRUE(fails_with(keel({"predict", "run", "absent.jpg"}), 2, {"cannot read absent.jpg"}));
}

TEST_F(Predict, KeepsNamesAsText) {
  write_classes(folder, "odd", {"a\x1b[2J{}", "b\n\"\xff"}, 4);
  train("run", {"data.root=odd"});
  const Exit exit = succeed({"predict", "run", "odd"});
  EXPECT_THAT(exit.out, says(R"(a\x1b[2J{})", R"(b\x0a"\xff)"));
  EXPECT_EQ((exit.out + exit.err).find('\x1b'), std::string::npos);
  EXPECT_EQ(json_lines(succeed({"predict", "run", "odd", "--json"}).out).size(), 8U);
}

}  // namespace
}  // namespace keel::test
