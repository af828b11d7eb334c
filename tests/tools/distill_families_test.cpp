// DINOv3, CLIP and SigLIP as teachers, and students with one stage or several.
#include <map>

#include "support/messages.h"
#include "support/ranks.h"

namespace keel::test::families {
namespace {

/// small.yaml has 36 pixels, and so 3 x 3 patches. The VMamba has grids of 9 x 9 and 5 x 5.
const std::map<std::string, Words> kStudents{
    {"vrwkv7", {"model.arch=vrwkv7"}},
    {"vrwkv4", {"model.arch=vrwkv4"}},
    {"vmamba", {"model.arch=vmamba", "model.patch_size=4", "model.width=16", "model.depth=4"}}};

const std::map<std::string, Words> kTeachers{
    {"dinov3", {"model.positions=rope", "model.registers=4", "model.layer_scale=1", "model.without_bias=k"}},
    {"clip", {"model.pre_norm=true", "model.mlp=quick_gelu", "model.without_bias=patch", "model.partial_patches=drop"}},
    {"siglip",
     {"model.class_token=false", "model.pool=attention", "model.mlp=gelu_tanh", "model.partial_patches=drop"}}};

class DistillAcross : public RankWorkspace {
 protected:
  /// It has 4 x 4 whole patches, and pixels to spare.
  void train_teacher(const std::string& kind) const {
    train("teacher", kTeachers.at(kind) + Words{"model.arch=vit", "model.width=48", "model.head_size=16",
                                                kind == "dinov3" ? "model.image_size=32" : "model.image_size=34",
                                                "model.patch_size=8", "data.std=0.5,0.5,0.5", "train.steps=2"});
  }

  static Words distilling(const std::string& teacher, const std::string& student, const std::string& output) {
    return Words{"distill", "small.yaml", "output=" + output, "distill.teacher=" + teacher} + kStudents.at(student);
  }

  /// Returns the log.
  [[nodiscard]] std::string learn_from(const std::string& teacher, const std::string& student) const {
    const Exit exit = succeed(distilling(teacher, student, student) +
                              Words{"augment.enabled=false", "optimizer.lr=5e-3", "train.ema_decay=null"});
    const std::vector<nlohmann::json> steps = rows(student, "train");
    EXPECT_LT(steps.back().at("loss").get<double>(), 0.8 * steps.front().at("loss").get<double>()) << student;
    EXPECT_THAT(exit.err, testing::AllOf(says("2 images of each batch also masked"), testing::Not(says("warning"))));
    return exit.err;
  }
};

class DistillFrom : public DistillAcross, public testing::WithParamInterface<std::string> {};

TEST_P(DistillFrom, TeachesEachStudentAtASizeThatSuitsIt) {
  train_teacher(GetParam());
  const bool has_one_size = GetParam() != "dinov3";
  for (const char* student : {"vrwkv7", "vrwkv4"}) {
    EXPECT_THAT(learn_from("teacher", student), says(has_one_size ? "sees 34 x 34" : "sees 24 x 24", "grid of 3 x 3"));
  }
  EXPECT_THAT(learn_from("teacher", "vmamba"), says(has_one_size ? "sees 34 x 34" : "sees 32 x 32", "grid of 4 x 4"));
}

TEST_P(DistillFrom, TeachesFromAHuggingFaceFolder) {
  const fs::path teacher = reference_file("golden/" + GetParam());
  KEEL_SKIP_WITHOUT(teacher);
  for (const char* student : {"vrwkv7", "vmamba"}) EXPECT_THAT(learn_from(teacher, student), says("patch size 4"));
}

INSTANTIATE_TEST_SUITE_P(Teachers, DistillFrom, testing::Values("dinov3", "clip", "siglip"),
                         [](const auto& teacher) { return teacher.param; });

TEST_F(DistillAcross, IntoAVmambaIsTheSameOnTwoRanksAndResumesExactly) {
  train_teacher("siglip");
  const auto distill = [&](const std::string& output, const Words& more) {
    succeed(distilling("teacher", "vmamba", output) + Words{"optimizer.lr=1e-4", "train.steps=6"} + more);
  };
  distill("whole", {});
  distill("resumed", {"train.stop_after=3"});
  distill("resumed", {});
  expect_same_run("resumed", "whole");
  distill("ranks", {"launch.ranks=2"});
  expect_close_runs("ranks", "whole");
}

TEST_F(DistillAcross, AVmambaTeachesAStudentWithOneStage) {
  train("teacher", kStudents.at("vmamba") + Words{"train.steps=2", "model.image_size=16"});
  EXPECT_THAT(learn_from("teacher", "vrwkv7"), says("teacher: vmamba", "sees 16 x 16", "grid of 2 x 2"));
}

}  // namespace
}  // namespace keel::test::families
