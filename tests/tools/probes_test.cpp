// Judging a backbone without its head, and training a head alone.
#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include "support/images.h"
#include "support/messages.h"
#include "support/neighbours.h"
#include "support/tensors.h"
#include "support/workspace.h"

namespace keel::test {
namespace {

using testing::Not;

/// run/ has had one update.
class Probes : public Workspace {
 protected:
  Probes() { train("run", {"train.steps=1", "model.arch=vit", "model.depth=5"}); }

  /// Of pure noise, so that no probe gets all or none right: 4 classes of 12 and 6 images.
  void write_noise() const {
    for (int i = 0; i < 72; ++i) {
      folder.write(fmt::format("noise/{}/class{}/{:02}.png", i < 48 ? "train" : "val", i % 4, i),
                   encoded(noise_image({36, 36}, i), ".png"));
    }
  }

  [[nodiscard]] at::Tensor matrix_in(const std::string& file, std::int64_t rows) const {
    std::string bytes = contents(folder / file);
    EXPECT_THAT(bytes, testing::StartsWith(
                           std::string("\x93NUMPY\x01\x00\x76\x00", 10) +
                           fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, 32), }} ", rows)));
    EXPECT_EQ(bytes.at(127), '\n');
    return at::from_blob(bytes.data() + 128, {(std::ssize(bytes) - 128) / 4}).view({rows, 32}).clone();
  }

  [[nodiscard]] nlohmann::json scores(const Words& arguments) const {
    return json_lines(succeed(Words{"eval", "run", "--json"} + arguments).out).at(0);
  }
};

TEST_F(Probes, EmbedWritesWhatTheHeadReadsInTheOrderOfTheArguments) {
  const Words images{"data/val/c", "data/val/a"};
  const auto listed = json_lines(succeed(Words{"embed", "run", "--out", "e.npy", "--json"} + images).out);
  const auto predicted = json_lines(succeed(Words{"predict", "run", "--logits", "--json"} + images).out);
  const NamedTensors weights = read_tensors(run("run").model());
  const at::Tensor logits = at::linear(matrix_in("e.npy", 6), weights.at("head.weight"), weights.at("head.bias"));
  ASSERT_EQ(listed.size(), 6U);
  EXPECT_THAT(listed.front().at("image").get<std::string>(), says("val/c"));
  for (int row = 0; row < 6; ++row) {
    EXPECT_EQ(listed[row],
              (nlohmann::json{{"row", row}, {"image", predicted.at(row).at("image")}, {"damaged", false}}));
    EXPECT_TRUE(is_near(logits[row], at::tensor(predicted[row].at("logits").get<std::vector<float>>()), 1e-5));
  }
}

TEST_F(Probes, EmbedKeepsTheRowOfADamagedImageAndOtherwiseLosesNothing) {
  folder.write("bad.png", "");
  const Words embed{"embed", "run", "--out"};
  EXPECT_TRUE(fails_with(keel(embed + Words{"e.npy", "bad.png", "data/val/a", "bad.png"}), 1, {"2 of 5 images"}));
  EXPECT_THAT(keel(embed + Words{"e.npy", "bad.png", "data/val/a", "bad.png", "--json"}).out,
              says(R"({"row":4,"image":"bad.png","damaged":true})"));
  const auto is_blank = [&] { return matrix_in("e.npy", 5).isnan().any(1).to(at::kLong); };
  EXPECT_TRUE(is_blank().equal(at::tensor({1L, 0L, 0L, 0L, 1L})));
  EXPECT_TRUE(fails_with(keel(embed + Words{"e.npy", "bad.png"}), 2, {"1 of 1 image"}));
  EXPECT_EQ(is_blank().sum().item<int>(), 2);
  EXPECT_TRUE(fails_with(keel(embed + Words{"small.yaml", "data"}), 2, {"small.yaml", ".npy"}));
  EXPECT_TRUE(fails_with(keel(embed + Words{"nowhere/e.npy", "data"}), 2, {"nowhere/e.npy"}));
}

TEST_F(Probes, KnnEqualsThePlainDefinitionOnTheEmbeddingsOnAnyNumberOfRanks) {
  write_noise();
  succeed({"embed", "run", "noise/train", "--out", "train.npy"});
  succeed({"embed", "run", "noise/val", "--out", "val.npy"});
  for (const auto& [count, ranks] : {std::pair{20, 1}, {3, 1}, {20, 5}}) {
    const at::Tensor winners = plain_knn(matrix_in("val.npy", 24), matrix_in("train.npy", 48),
                                         at::arange(4).repeat_interleave(12), count, 0.07);
    const auto hits = winners.eq(at::arange(4).repeat_interleave(6)).sum().item<double>();
    const nlohmann::json score = scores(
        {"--knn", "data.root=noise", fmt::format("probe.neighbours={}", count), fmt::format("launch.ranks={}", ranks)});
    EXPECT_DOUBLE_EQ(score.at("knn_top1").get<double>(), 100 * hits / 24) << count << " on " << ranks;
    EXPECT_EQ(score.at("images"), 24);
    EXPECT_FALSE(score.contains("top1"));
  }
}

TEST_F(Probes, LinearLearnsWhatTheUntrainedHeadHasNotAndReportsAllThree) {
  const Exit exit = succeed({"eval", "run", "--linear", "--knn", "--json", "probe.batch_size=8"});
  EXPECT_THAT(exit.err, AllOf(says("the best of 52 heads"), Not(says("warning"))));
  const nlohmann::json score = json_lines(exit.out).at(0);
  EXPECT_EQ(score.at("linear_top1"), 100);
  EXPECT_EQ(score.at("knn_top1"), 100);
  EXPECT_EQ(score.at("top1"), scores({}).at("top1"));
  EXPECT_LT(score.at("top1"), 100);
}

TEST_F(Probes, LinearIsTheSameOnThreeRanksAndCountsDamagedImages) {
  write_noise();
  for (const char* file : {"noise/train/class0/bad.png", "noise/val/class1/bad.png"}) folder.write(file, "");
  const Words probe{"--linear", "--knn", "data.root=noise", "probe.batch_size=10", "probe.epochs=3"};
  const nlohmann::json score = scores(probe);
  EXPECT_EQ(score.at("images"), 24);
  EXPECT_EQ(score.at("damaged"), 1);
  EXPECT_LT(score.at("linear_top1"), 70);
  EXPECT_EQ(scores(probe + Words{"launch.ranks=3", "train.micro_batch=2"}), score);
}

TEST_F(Probes, StopForAsManyDamagedTrainingImagesAsTrainingDoes) {
  for (const char* file : {"data/train/a/0.png", "data/train/a/1.png"}) folder.write(file, "");
  for (const char* probe : {"--knn", "--linear"}) {
    EXPECT_TRUE(fails_with(keel({"eval", "run", probe}), 1, {"2 of 42 training images", "data.max_damaged"})) << probe;
  }
  EXPECT_EQ(scores({"--knn", "data.max_damaged=0.1"}).at("knn_top1"), 100);
}

TEST_F(Probes, FineTuningWithoutWeightsIsWarnedOf) {
  EXPECT_THAT(train("fresh", {"optimizer.layer_decay=0.75", "train.steps=1"}).err,
              says("warning", "model.weights is not set"));
}

TEST_F(Probes, AnExportedPthGivesTheSameEmbeddings) {
  train("odd", {"model.arch=vrwkv6", "model.post_norm=true", "model.image_size=12x48", "data.mean=0.5,0.5,0.5",
                "train.steps=1"});
  EXPECT_THAT(succeed({"export", "odd", "--out", "odd.pth"}).err, Not(says("warning")));
  succeed({"embed", "odd", "data/val", "--out", "run.npy"});
  succeed({"embed", "odd.pth", "data/val", "--out", "pth.npy"});
  EXPECT_TRUE(matrix_in("pth.npy", 9).equal(matrix_in("run.npy", 9)));
}

TEST_F(Probes, HoldOutOnlyImagesThatTheWeightsHaveNotSeen) {
  const Words knn{"eval", "--knn", "--json", "data.root=data/train"};
  EXPECT_TRUE(fails_with(keel(knn + Words{"run"}), 2, {"no validation images", "data.score_seen"}));
  train("most", {"data.root=data/train", "train.steps=1"});
  EXPECT_EQ(json_lines(succeed(knn + Words{"most", "data.holdout=0.5"}).out).at(0).at("images"),
            rows("most", "eval").back().at("images"));
}

TEST_F(Probes, HoldImagesOutOfOneFolderOfClassesOrSayWhatIsMissing) {
  const nlohmann::json score = scores({"--knn", "data.root=data/train", "data.holdout=0.5", "data.score_seen=true"});
  EXPECT_NEAR(score.at("images").get<double>(), 21, 10);  // three deviations of a binomial
  EXPECT_TRUE(fails_with(keel({"eval", "run", "--knn", "data.root=data/train", "data.holdout=0"}), 2,
                         {"no validation images", "data.holdout"}));
}

// AdamW's first update moves each weight by its rate.
TEST_F(Probes, LayerDecayLowersTheRateFromTheHeadToTheStem) {
  train("decayed", {"model.weights=run", "model.depth=5", "model.drop_path=0", "train.steps=1",
                    "schedule.warmup_epochs=0", "optimizer.weight_decay=0", "optimizer.layer_decay=0.5"});
  const NamedTensors before = read_tensors(run("run").model()), after = read_tensors(run("decayed").model());
  for (const auto& [name, share] : {std::pair{"head.weight", 1.0},
                                    {"blocks.4.mlp.fc2.bias", 0.5},
                                    {"blocks.0.mlp.fc2.bias", 0.03125},
                                    {"pos_embed", 0.015625}}) {
    EXPECT_NEAR((after.at(name) - before.at(name)).abs().max().item<double>() / (2e-3 * share), 1, 1e-2) << name;
  }
}

TEST_F(Probes, AFrozenBackboneKeepsItsBitsWhileItsHeadLearns) {
  const Words frozen{"model.weights=run",     "model.depth=5",     "train.freeze_backbone=true",
                     "augment.enabled=false", "optimizer.lr=0.02", "launch.ranks=2"};
  EXPECT_THAT(train("frozen", frozen).err, says("only the head is trained"));
  EXPECT_EQ(rows("frozen", "eval").back().at("top1"), 100);
  const NamedTensors before = read_tensors(run("run").model());
  for (const auto& [name, tensor] : read_tensors(run("frozen").model())) {
    EXPECT_NE(tensor.equal(before.at(name)), name.starts_with("head.")) << name;
  }
  train("resumed", frozen + Words{"train.stop_after=7"});
  train("resumed", frozen);
  expect_same_run("resumed", "frozen");
}

}  // namespace
}  // namespace keel::test
