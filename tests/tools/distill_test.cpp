#include "data/dataset/dataset.h"
#include "io/keel_file.h"
#include "support/images.h"
#include "support/messages.h"
#include "support/ranks.h"
#include "support/tensors.h"

namespace keel::test {
namespace {

using testing::Not;

/// teacher/ is a ViT that has learnt the classes. It has another width, grid and normalisation than small.yaml.
class Distill : public RankWorkspace {
 protected:
  Distill() {
    train("teacher",
          {"model.arch=vit", "model.width=48", "model.head_size=16", "model.image_size=32", "model.patch_size=8",
           "data.mean=0.5,0.5,0.5", "data.std=0.5,0.5,0.5", "augment.enabled=false", "train.ema_decay=0.5"});
  }

  static Words distilling(const std::string& output) {
    return {"distill", "small.yaml", "output=" + output, "distill.teacher=teacher"};
  }

  // NOLINTNEXTLINE(modernize-use-nodiscard)
  Exit distill(const std::string& output, const Words& more = {}) const { return succeed(distilling(output) + more); }

  [[nodiscard]] double loss(const std::string& output, std::size_t step) const {
    return rows(output, "train").at(step - 1).at("loss");
  }

  /// Two ranks against one, and then against two that stop midway.
  void expect_the_same_on_two_ranks(const Words& settings) const {
    const Words gentle = settings + Words{"optimizer.lr=1e-4", "train.steps=12"};
    const Words two = gentle + Words{"launch.ranks=2"};
    distill("1", gentle + Words{"train.micro_batch=auto"});
    distill("2", two);
    expect_close_runs("2", "1");
    distill("resumed", two + Words{"train.stop_after=5"});
    EXPECT_THAT(distill("resumed", two).err, AllOf(says("resuming after step 5"), Not(says("warning"))));
    expect_same_run("resumed", "2");
  }
};

class DistillInto : public Distill, public testing::WithParamInterface<std::string> {};

TEST_P(DistillInto, LearnsTheFeaturesAndLeavesABackboneToJudgeAndFineTune) {
  const Exit exit = distill("run", {"model.arch=" + GetParam(), "augment.enabled=false", "optimizer.lr=5e-3"});
  EXPECT_THAT(exit.err,
              AllOf(says("it sees 24 x 24 pixels", "2 images of each batch also masked"), Not(says("warning"))));
  EXPECT_THAT(exit.out, says("model: kNN top-1", "EMA:   kNN top-1"));
  EXPECT_LT(loss("run", 20), 0.7 * loss("run", 1));
  const std::vector<nlohmann::json> evaluations = rows("run", "eval");
  ASSERT_EQ(evaluations.size(), 2U);
  EXPECT_FALSE(evaluations.back().contains("top1"));
  EXPECT_EQ(json_lines(succeed({"eval", "run", "--knn", "--json"}).out).at(0).at("knn_top1"),
            evaluations.back().at("knn_top1"));
  EXPECT_TRUE(fails_with(keel({"eval", "run"}), 2, {"no classifier head", "--knn"}));
  EXPECT_THAT(succeed({"eval", "run", "--knn", "--best", "--ema"}).out, says("kNN top-1"));
  EXPECT_THAT(train("tuned", {"model.weights=run", "train.steps=2"}).err, says("model: " + GetParam(), "a new head"));
}

INSTANTIATE_TEST_SUITE_P(Students, DistillInto, testing::Values("vit", "vit_rwkv7", "vrwkv4", "vrwkv6", "vrwkv7"),
                         [](const auto& student) { return student.param; });

TEST_F(Distill, KeepsTheTeacherAndTheStudentsHeadOutOfItsFiles) {
  distill("run", {"train.steps=1"});
  for (const auto& [name, tensor] : read_tensors(run("run").checkpoint(1))) {
    const bool has_teachers_width = std::ranges::count(tensor.sizes(), 48) > 0;
    EXPECT_EQ(has_teachers_width, name.find("_head.1.") != std::string::npos) << name;
    EXPECT_THAT(name, Not(says("classifier")));
  }
  for (const auto& [name, tensor] : read_tensors(run("run").model())) EXPECT_THAT(name, Not(says("_head"))) << name;
}

TEST_F(Distill, IsTheSameOnTwoRanksAndResumesExactlyWithMasking) {
  expect_the_same_on_two_ranks({"distill.mask_ratio=0.2,0.8", "model.arch=vit_rwkv7"});
}

TEST_F(Distill, IsTheSameOnTwoRanksAndResumesExactlyWithoutMasking) {
  expect_the_same_on_two_ranks({"distill.mask_share=0", "model.arch=vit_rwkv7"});
}

// Of four images, the last is masked: rank 0 never has one, and rank 1 has none in its first micro-batch.
TEST_F(Distill, IsTheSameOnTwoRanksAndResumesExactlyWhereAMicroBatchHasNoMaskedImage) {
  expect_the_same_on_two_ranks({"distill.mask_share=0.25", "train.micro_batch=1", "train.recompute=1"});
}

TEST_F(Distill, IsTheSameOnTwoRanksAndResumesExactlyWithLogits) {
  expect_the_same_on_two_ranks({"distill.method=logits", "distill.temperature=2", "distill.label_weight=0.3"});
}

TEST_F(Distill, ResumesFromItsConfigAndNoticesAnotherTeacherButNotAMovedOne) {
  distill("run", {"train.stop_after=2"});
  EXPECT_TRUE(fails_with(keel(distilling("run") + Words{"--ema"}), 2, {"distill.teacher holds other weights"}));
  EXPECT_TRUE(fails_with(keel(training("run")), 2, {"cannot change", "it is a distillation"}));
  EXPECT_THAT(succeed({"train", "run/config.yaml", "train.stop_after=3"}).err,
              says("distilling", "resuming after step 2"));
  succeed({"export", "teacher", "--out", "other.safetensors", "model.head_size=24"});
  EXPECT_TRUE(fails_with(keel(distilling("run") + Words{"distill.teacher=other.safetensors"}), 2, {"other weights"}));
  fs::rename(run("teacher").model(), folder / "moved.safetensors");
  EXPECT_THAT(distill("run", {"distill.teacher=moved.safetensors", "train.stop_after=4"}).err, Not(says("warning")));
}

TEST_F(Distill, TakesImagesWithoutLabelsAndThenDoesNotEvaluate) {
  const Exit exit = distill("run", {"data.root=data/train/a", "train.steps=3"});
  EXPECT_THAT(exit.err, says("without labels", "14 training images, 0 validation images"));
  EXPECT_THAT(rows("run", "eval"), testing::IsEmpty());
  fs::copy(folder / "data/val/b", folder / "data/train/a/more");
  EXPECT_THAT(distill("nested", {"data.root=data/train/a", "train.steps=1"}).err,
              says("17 training images, 0 validation"));
  fs::create_directory(folder / "flat");
  for (const char* split : {"flat/train", "flat/val"}) fs::copy(folder / "data/val/b", folder / split);
  EXPECT_THAT(succeed({"data", "check", "data.root=flat", "--json"}).out, says(R"("train_images":3,"val_images":3)"));
  EXPECT_TRUE(fails_with(
      keel(distilling("other") + Words{"data.root=data/train/a", "distill.method=logits", "distill.label_weight=0.5"}),
      2, {"distill.label_weight is 0.5", "no labels"}));
}

// With the teacher's own weights and view, only what the two normalise differently could cause an error.
TEST_F(Distill, ShowsTheTeacherEachImageUnderItsOwnNormalisation) {
  const Words clone{"distill",        "distill.teacher=teacher", "distill.method=logits", "model.weights=teacher",
                    "data.root=data", "model.drop_path=0",       "train.steps=1",         "train.batch_size=4"};
  succeed(clone + Words{"output=same"});
  EXPECT_LT(loss("same", 1), 1e-10);

  // The same function of the pixels, for a student that gets them twice as large.
  NamedTensors weights = read_tensors(run("teacher").model());
  weights.at("patch_embed.proj.weight").div_(2);
  io::write_keel_file(folder / "halved.safetensors", weights, io::KeelFile(run("teacher").model()).description());
  const Words halved = clone + Words{"model.weights=halved.safetensors", "augment.enabled=false"};
  succeed(halved + Words{"output=scaled", "data.std=0.25,0.25,0.25"});
  EXPECT_LT(loss("scaled", 1), 1e-10);
  succeed(halved + Words{"output=wrong"});
  EXPECT_GT(loss("wrong", 1), 1e-5);
}

TEST_F(Distill, OfLogitsGivesAClassifierWithTheTeachersClassesThoughTheDataHasFewer) {
  for (const char* split : {"train", "val"}) fs::remove_all(folder / "data" / split / "a");
  const Exit exit = distill("run", {"distill.method=logits", "augment.enabled=false", "train.epochs=4"});
  EXPECT_THAT(exit.err, says("it sees 32 x 32 pixels", "3 classes"));
  EXPECT_EQ(rows("run", "eval").back().at("top1"), 100);
  EXPECT_EQ(rows("run", "eval").back().at("knn_top1"), 100);
  EXPECT_THAT(succeed({"predict", "run", "data/val/c", "--top", "1", "--json"}).out, says(R"("index":2,"label":"c")"));
}

TEST_F(Distill, OfLogitsFallsBackOnNeighboursForOtherClasses) {
  write_classes(folder, "other", {"x", "y"}, 10);
  const Exit exit = distill("run", {"distill.method=logits", "data.root=other", "train.steps=2"});
  EXPECT_THAT(exit.err, says("evaluated by kNN alone"));
  EXPECT_FALSE(rows("run", "eval").back().contains("top1"));
}

TEST_F(Distill, StopsForValidationImagesThatItCannotUse) {
  write_classes(folder, "data/val", {"d"}, 1);
  EXPECT_TRUE(fails_with(keel(distilling("run")), 2, {"the training set does not have: d"}));
  fs::remove_all(folder / "data/val");
  fs::copy(folder / "data/train/a", folder / "data/val");
  EXPECT_TRUE(fails_with(keel(distilling("run")), 2, {"no label file", "data.ignore_labels=true"}));
  EXPECT_THAT(distill("run", {"data.ignore_labels=true", "train.steps=1"}).err,
              says("42 training images, 0 validation"));
  EXPECT_TRUE(fails_with(keel(training("other") + Words{"data.ignore_labels=true"}), 2, {"no teacher"}));
}

TEST(LabelsForATeacher, GoByNameWhereverBothSidesHaveNumbersForNames) {
  const std::vector<std::string> folders{"0", "1", "10", "2"};
  const auto images = data::synthetic_images(40, {4, 4}, 4);
  data::TrainingData data{.train = images, .classes = 4, .class_names = folders};
  std::vector<std::string> numbers(11);
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = std::to_string(i);
  data::label_for_teacher(data, numbers, 11);
  for (std::int64_t i = 0; i < 40; ++i) EXPECT_EQ(numbers.at(data.train->label(i)), folders.at(images->label(i)));
  EXPECT_THAT(error_of([&] { data::label_for_teacher(data, {}, 7); }), says("has 7 classes and the data 4"));
}

TEST_F(Distill, DoesNotDecayTheMaskTokenThatItLends) {
  const Words settings{"train.steps=2", "schedule.warmup_epochs=0", "optimizer.clip_norm=null"};
  const auto token = [&](const std::string& decay) {
    distill(decay, settings + Words{"optimizer.weight_decay=" + decay});
    return read_tensors(run(decay).checkpoint(2)).at("objective.mask_token").abs().max().item<double>();
  };
  EXPECT_NEAR(token("400") / token("0"), 1, 0.2);  // that decay would leave a fifth of the first update
}

TEST_F(Distill, RefusesWhatCannotWorkBeforeItWritesAnything) {
  EXPECT_TRUE(fails_with(keel({"distill", "small.yaml", "output=run"}), 2, {"distill.teacher is not set", "hf:"}));
  distill("headless", {"train.steps=1"});
  for (const auto& [settings, parts] : std::vector<std::pair<Words, Words>>{
           {{"distill.teacher=owner/name"}, {"owner/name", "hf:OWNER/NAME", "distill.teacher"}},
           {{"distill.teacher=headless", "output=headless"}, {"own folder"}},
           {{"distill.teacher=headless", "distill.method=logits"}, {"no classifier head", "distill.method=features"}},
           {{"distill.method=logits", "model.classes=7"}, {"model.classes is 7", "3 logits"}},
           {{"model.classes=3"}, {"model.classes", "no head"}},
           {{"distill.temperature=2"}, {"distill.temperature", "distill.method=logits"}},
           {{"train.freeze_backbone=true"}, {"train.freeze_backbone"}},
           {{"distill.mask_ratio=0.6,0.2"}, {"distill.mask_ratio runs backwards"}},
           {{"distill.token_weight=0", "distill.feature_weight=0", "distill.mask_ratio=0,0"}, {"there is no loss"}},
           {{"data.root=nowhere"}, {"nowhere", "does not exist"}}}) {
    EXPECT_TRUE(fails_with(keel(distilling("run") + settings), 2, parts)) << settings.front();
  }
  EXPECT_FALSE(path_exists(folder / "run"));
}

TEST_F(Distill, IsPlannedWithItsTeacherAndWithoutTheStudentsHead) {
  const auto values_in = [&](const std::string& output) {
    std::int64_t values = 0;
    for (const auto& [name, tensor] : read_tensors(run(output).model())) values += tensor.numel();
    return values;
  };
  distill("run", {"train.steps=1"});
  const nlohmann::json plan = json_lines(succeed({"plan", "run/config.yaml", "--json"}).out).at(0);
  EXPECT_EQ(plan.at("parameters"), values_in("run"));
  EXPECT_NEAR(plan.at("parts").at("teacher").get<double>() / static_cast<double>(4 * values_in("teacher")), 1, 0.05);
}

}  // namespace
}  // namespace keel::test
